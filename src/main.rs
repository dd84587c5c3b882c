fn main() -> std::process::ExitCode {
    queuelab::cli::main()
}
