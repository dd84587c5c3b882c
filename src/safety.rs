//! Keeping away from real systems by accident, and keeping credentials out of outputs.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use tokio::time::timeout;
use url::{Host, Url};

const HIDDEN: &str = "***";

/// A wrong address or password is reported within this time.
pub const CONNECT_PATIENCE: Duration = Duration::from_secs(8);

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        // Only the web's own schemes have their hosts parsed.
        Some(Host::Domain(name)) => is_loopback_host(name),
        None => false,
    }
}

pub fn is_loopback_host(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}

pub fn require_loopback(url: &Url, allow_remote: bool) -> Result<()> {
    require_loopback_host(
        url.host_str().unwrap_or_default(),
        allow_remote || is_loopback(url),
    )
}

pub fn require_loopback_host(host: &str, allow_remote: bool) -> Result<()> {
    if !allow_remote && !is_loopback_host(host) {
        bail!("`{host}` is not on loopback; add --allow-remote if you mean to put load on it");
    }
    Ok(())
}

/// Parses a URL. The error never quotes it, since it may hold a password.
pub fn parse_url(text: &str, form: &str) -> Result<Url> {
    match Url::parse(text) {
        Ok(url) => Ok(url),
        Err(error) => bail!(
            "the URL cannot be read ({error}); write it as {form}, with symbols in a password percent-encoded"
        ),
    }
}

/// Bounds a first connection, and names the server without its secrets.
pub async fn connecting<T>(
    what: &str,
    url: &str,
    attempt: impl Future<Output = Result<T>>,
) -> Result<T> {
    let outcome = timeout(CONNECT_PATIENCE, attempt)
        .await
        .unwrap_or_else(|_| {
            Err(anyhow!(
                "no answer in {CONNECT_PATIENCE:?}; check the host and port"
            ))
        });
    outcome.with_context(|| format!("cannot use the {what} at {}", redact(url)))
}

/// A URL or command line without its passwords, tokens and keys.
pub fn redact(text: &str) -> String {
    let mut follows_secret_flag = false;
    let words = text.split(' ').map(|word| {
        let is_secret = std::mem::replace(
            &mut follows_secret_flag,
            word.starts_with('-') && !word.contains('=') && names_secret(word),
        );
        if is_secret {
            HIDDEN.to_owned()
        } else {
            redact_word(word)
        }
    });
    words.collect::<Vec<_>>().join(" ")
}

fn redact_word(word: &str) -> String {
    let mut word = word.to_owned();
    if let Some(start) = word.find("://").map(|at| at + 3)
        && let Some(end) = word.rfind('@').filter(|end| *end > start)
    {
        // A lone name before the `@` can be a token.
        let start = word[start..end]
            .find(':')
            .map_or(start, |colon| start + colon + 1);
        word.replace_range(start..end, HIDDEN);
    }
    let settings = word
        .split_inclusive(['?', '&'])
        .map(|setting| match setting.split_once('=') {
            Some((name, _)) if names_secret(name) => format!(
                "{name}={HIDDEN}{}",
                if setting.ends_with('&') { "&" } else { "" }
            ),
            _ => setting.to_owned(),
        });
    settings.collect()
}

fn names_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["pass", "secret", "token", "key", "auth", "credential"]
        .iter()
        .any(|word| name.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_hidden_and_the_rest_is_kept() {
        assert_eq!(
            redact("amqp://app:p@ss/w@db:5672/v"),
            "amqp://app:***@db:5672/v"
        );
        assert_eq!(redact("https://tok3n@host/x"), "https://***@host/x");
        assert_eq!(
            redact("postgres://h/d?password=a&sslmode=require"),
            "postgres://h/d?password=***&sslmode=require"
        );
        assert_eq!(
            redact("API_KEY=abc node w.js --token xyz -v"),
            "API_KEY=*** node w.js --token *** -v"
        );
    }

    #[test]
    fn only_loopback_hosts_need_no_flag() {
        let allowed = |text| require_loopback(&Url::parse(text).unwrap(), false).is_ok();
        assert!(
            allowed("amqp://127.0.0.1:5672")
                && allowed("http://[::1]/")
                && allowed("bullmq://LOCALHOST")
        );
        assert!(
            !allowed("amqp://127.0.0.1.example.invalid")
                && !allowed("http://127.0.0.1@example.invalid")
        );
    }
}
