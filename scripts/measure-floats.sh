#!/usr/bin/env bash
# Rewrites tests/fixtures/encoders/floats.jsonl from what each real serialiser writes.
# shellcheck disable=SC2016 # PHP and Ruby have variables of their own.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh
need_apt php-cli ruby ruby-activesupport libjackson2-databind-java libgoogle-gson-java
need_conda java openjdk=21
need_conda go go-nocgo
need_conda dotnet dotnet-sdk
export DOTNET_ROOT="$TOOLS/dotnet/lib/dotnet" DOTNET_CLI_TELEMETRY_OPTOUT=1 DOTNET_NOLOGO=1
export DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE=true
export PATH="$PATH:$DOTNET_ROOT" GOTOOLCHAIN=local

fixture="$PWD/tests/fixtures/encoders/floats.jsonl"
work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir written

# Short and long digits at each power of ten where a notation changes, and the extremes.
printf '%s\n' {1,-1.5,1.2345678901234567}e{-100,-10,-7,-6,-5,-4,-3,0,6,7,14,15,16,17,20,21,100} \
  0.0 -0.0 0.1 19.99 1234567890123456.0 2e23 5e-324 -2.2250738585072014e-308 1.7976931348623157e308 >numbers

node -e 'for (const n of fs.readFileSync(0, "utf8").trim().split("\n")) console.log(JSON.stringify({n: +n}))' <numbers >written/node
dumps() { python3 -c "import json, sys; [print(json.dumps({'n': float(n)}, $1)) for n in sys.stdin]" <numbers; }
dumps "" >written/python
dumps "separators=(',', ':')" >written/python-compact
dumps "separators=(',', ':'), ensure_ascii=False" >written/python-utf8
php -R 'echo json_encode(["n" => (float) $argn]), "\n";' <numbers >written/php
ruby -rjson -ne 'puts JSON.generate({n: $_.to_f})' <numbers >written/ruby
ruby -ractive_support -ractive_support/json -ne 'puts({n: $_.to_f}.to_json)' <numbers >written/rails

cat >main.go <<'GO'
package main
import ("encoding/json"; "fmt"; "os")
func main() {
  for n := 0.0; ; json.NewEncoder(os.Stdout).Encode(map[string]float64{"n": n}) {
    if _, err := fmt.Scan(&n); err != nil { return }
  }
}
GO
go run main.go <numbers >written/go

cat >Main.java <<'JAVA'
class Main {
  public static void main(String[] arguments) throws Exception {
    for (var lines = new java.util.Scanner(System.in); lines.hasNext(); ) {
      var value = java.util.Map.of("n", Double.parseDouble(lines.next()));
      System.out.println(arguments[0].equals("gson")
        ? new com.google.gson.Gson().toJson(value)
        : new String(new com.fasterxml.jackson.databind.ObjectMapper().writeValueAsBytes(value)));
    }
  }
}
JAVA
jars="$(printf '/usr/share/java/%s.jar:' gson jackson-{core,databind,annotations})"
for library in jackson gson; do
  "$TOOLS/java/bin/java" -cp "$jars" Main.java "$library" <numbers >"written/$library"
done

echo '<configuration><packageSources><clear /></packageSources></configuration>' >nuget.config
cat >main.cs <<'CSHARP'
#:property PublishAot=false
#:property UseAppHost=false
while (Console.ReadLine() is string n)
  Console.WriteLine(System.Text.Json.JsonSerializer.Serialize(new { n = double.Parse(n) }));
CSHARP
dotnet run main.cs --disable-build-servers <numbers >written/dotnet

python3 - >"$fixture" <<'PYTHON'
import json, pathlib
written = {path.name: path.read_text().splitlines() for path in sorted(pathlib.Path("written").iterdir())}
for index, number in enumerate(pathlib.Path("numbers").read_text().split()):
    assert all(float(json.loads(lines[index])["n"]) == float(number) for lines in written.values())
    sizes = {name: len(lines[index]) for name, lines in written.items()}
    print(json.dumps({"value": {"n": float(number)}, "bytes": sizes}, separators=(",", ":")))
PYTHON
