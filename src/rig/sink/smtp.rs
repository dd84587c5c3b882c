//! The sink's SMTP side. It takes any sender, recipient and password, and relays nothing.

use std::io;
use std::sync::Arc;

use mail_parser::MessageParser;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::{LARGEST_SEND, Send};
use crate::rig::Station;

const GREETING: &str =
    "250-queuelab\r\n250-8BITMIME\r\n250-SMTPUTF8\r\n250-PIPELINING\r\n250 AUTH PLAIN LOGIN";
const AUTHENTICATED: &str = "235 2.7.0 accepted";
const OK: &str = "250 2.0.0 ok";

pub async fn serve(station: Arc<Station>, stream: TcpStream) {
    // A client that goes away mid-conversation is expected: workers are killed on purpose.
    let _ = Conversation(BufReader::new(stream)).hold(&station).await;
}

struct Conversation(BufReader<TcpStream>);

impl Conversation {
    async fn hold(&mut self, station: &Arc<Station>) -> io::Result<()> {
        let mut recipients = Vec::new();
        let mut reply = "220 queuelab ESMTP";
        loop {
            let line = self.ask(reply).await?;
            let command = String::from_utf8_lossy(&line).to_ascii_uppercase();
            let words: Vec<&str> = command.split_whitespace().collect();
            reply = match words[..] {
                ["EHLO", ..] => GREETING,
                ["HELO" | "NOOP", ..] => OK,
                ["MAIL" | "RSET", ..] => {
                    recipients.clear();
                    OK
                }
                ["RCPT", ..] => {
                    recipients.extend(&line);
                    OK
                }
                ["AUTH", mechanism, ref initial @ ..] => {
                    let prompts: &[&str] = if mechanism == "LOGIN" {
                        &["334 VXNlcm5hbWU6", "334 UGFzc3dvcmQ6"]
                    } else {
                        &["334 "]
                    };
                    for prompt in prompts.iter().skip(initial.len()) {
                        self.ask(prompt).await?;
                    }
                    AUTHENTICATED
                }
                ["DATA"] => {
                    let data = self.data().await?;
                    if deliver(station, &recipients, &data).await {
                        OK
                    } else {
                        "451 4.3.0 an injected fault"
                    }
                }
                ["QUIT"] => return self.say("221 2.0.0 bye").await,
                _ => "502 5.5.1 not implemented",
            };
        }
    }

    async fn data(&mut self) -> io::Result<Vec<u8>> {
        let mut data = Vec::new();
        let mut line = self.ask("354 end with a dot").await?;
        while line.trim_ascii_end() != b"." {
            data.extend(line.strip_prefix(b".").unwrap_or(&line));
            if data.len() > LARGEST_SEND {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            line = self.line().await?;
        }
        Ok(data)
    }

    async fn ask(&mut self, reply: &str) -> io::Result<Vec<u8>> {
        self.say(reply).await?;
        self.line().await
    }

    async fn say(&mut self, reply: &str) -> io::Result<()> {
        self.0.write_all(format!("{reply}\r\n").as_bytes()).await
    }

    async fn line(&mut self) -> io::Result<Vec<u8>> {
        let mut line = Vec::new();
        (&mut self.0)
            .take(LARGEST_SEND as u64)
            .read_until(b'\n', &mut line)
            .await?;
        if line.ends_with(b"\n") {
            Ok(line)
        } else {
            Err(io::ErrorKind::UnexpectedEof.into())
        }
    }
}

async fn deliver(station: &Arc<Station>, recipients: &[u8], data: &[u8]) -> bool {
    let at = station.recorder.now();
    let message = MessageParser::default().parse(data).unwrap_or_default();
    let header = |name: &str| {
        message
            .headers_raw()
            .find(|(known, _)| known.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.trim().as_bytes())
    };
    let parts = message
        .parts
        .iter()
        .filter(|part| !part.is_multipart())
        .map(|part| part.contents());
    let send = Send {
        at,
        // No mail server drops a repeat for its key.
        key: None,
        header: station
            .plan
            .scenario
            .sink
            .match_header
            .as_deref()
            .and_then(header),
        recipients,
        bodies: parts
            .chain(header("idempotency-key"))
            .chain(message.subject().map(str::as_bytes))
            .collect(),
        by_email: true,
    };
    station.receive(send).await
}
