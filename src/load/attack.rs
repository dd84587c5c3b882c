//! The goose attack. Goose has no open model, so each user runs one iteration that serves tickets.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use goose::GooseAttack;
use goose::client::GooseClientBuilder;
use goose::config::GooseConfiguration;
use goose::goose::{Scenario, Transaction};

use super::{Ticket, Users};

/// Takes the place of the logger that goose would install, which prints to standard output.
struct Silence;

impl log::Log for Silence {
    fn enabled(&self, _: &log::Metadata) -> bool {
        false
    }

    fn log(&self, _: &log::Record) {}

    fn flush(&self) {}
}

/// The users, and the attack that runs them until it is dropped.
pub fn attack(count: usize) -> Result<(Users, impl Future<Output = Result<()>>)> {
    let _ = log::set_logger(&Silence);
    let mut configuration = GooseConfiguration::default();
    // Goose needs a host, though nothing is sent through its own client.
    configuration.host = Some("http://127.0.0.1".into());
    configuration.users = Some(count);
    configuration.increase_rate = Some("100000".into());
    configuration.no_telnet = true;
    configuration.no_websocket = true;
    // Its timings are whole milliseconds from the actual send; the history keeps the true ones.
    configuration.no_metrics = true;
    configuration.no_print_metrics = true;
    configuration.quiet = 1;

    let (sender, tickets) = flume::unbounded::<Ticket>();
    let ready = Arc::new(AtomicUsize::new(0));
    let users = Users {
        tickets: sender,
        count,
        ready: ready.clone(),
    };
    let publish = Transaction::new(Arc::new(move |_user| {
        let (tickets, ready) = (tickets.clone(), ready.clone());
        Box::pin(async move {
            ready.fetch_add(1, Ordering::Relaxed);
            while let Ok(ticket) = tickets.recv_async().await {
                ticket.serve().await;
            }
            // Counting iterations would make goose print to standard output, so this one never ends.
            std::future::pending().await
        })
    }));
    let attack = GooseAttack::initialize_with_config(configuration)?
        .set_client_builder_without_cookies(GooseClientBuilder::new().without_cookies())?
        .register_scenario(Scenario::new("producer").register_transaction(publish));
    Ok((users, async move { Ok(attack.execute().await.map(drop)?) }))
}
