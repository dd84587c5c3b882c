//! The embedded database: one SQLite file for each arm.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use parking_lot::Mutex;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ToSql};

use super::database::{Answer, Cell, Database, Statement};
use crate::queue::Description;

/// SQLite's own busy timeout sleeps whole milliseconds, which would show up as queue delay.
const BUSY_PAUSE: Duration = Duration::from_micros(100);
const BUSY_ATTEMPTS: i32 = 30_000;

#[derive(Clone)]
pub struct Sqlite(Arc<File>);

struct File {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
    /// SQLite has one writer. Within a process, writers queue here instead of polling.
    writer: Mutex<()>,
}

impl Sqlite {
    pub fn create(path: &Path) -> Result<Self> {
        Connection::open(path)?.execute_batch("PRAGMA journal_mode = WAL")?;
        Ok(Self::open(path))
    }

    pub fn open(path: &Path) -> Self {
        Self(Arc::new(File {
            path: path.to_owned(),
            idle: Mutex::default(),
            writer: Mutex::default(),
        }))
    }

    async fn with_connection<T: Send + 'static>(
        &self,
        work: impl FnOnce(&File, &Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let file = self.0.clone();
        tokio::task::spawn_blocking(move || {
            let idle = file.idle.lock().pop();
            let connection = idle.map_or_else(|| connect(&file.path), Ok)?;
            // After an error the connection is dropped, which rolls back what it left open.
            let value = work(&file, &connection)?;
            file.idle.lock().push(connection);
            Ok(value)
        })
        .await?
    }
}

fn connect(path: &Path) -> Result<Connection> {
    let mut connection = Connection::open(path)?;
    connection.busy_handler(Some(|attempts| {
        std::thread::sleep(BUSY_PAUSE);
        attempts < BUSY_ATTEMPTS
    }))?;
    connection.execute_batch("PRAGMA synchronous = OFF; PRAGMA cache_size = -512")?;
    Ok(connection)
}

#[async_trait]
impl Database for Sqlite {
    fn description(&self) -> Description {
        Description {
            name: format!("the embedded database (SQLite {})", rusqlite::version()),
            caveat: Some("The embedded database is a local file with no network hop or fsync, so reads cost less than on a server.".into()),
        }
    }

    fn url(&self) -> String {
        format!("sqlite:{}", self.0.path.display())
    }

    async fn execute(&self, statements: Vec<Statement>, atomic: bool) -> Result<Vec<Answer>> {
        self.with_connection(move |file, connection| {
            let mut lap = Instant::now();
            let _writing = atomic.then(|| file.writer.lock());
            if atomic {
                connection.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
            }
            let mut answers = Vec::with_capacity(statements.len());
            for (index, statement) in statements.iter().enumerate() {
                let mut answer = run(connection, statement, (!atomic).then_some(&file.writer))?;
                if atomic && index + 1 == statements.len() {
                    connection.prepare_cached("COMMIT")?.execute([])?;
                }
                answer.busy = std::mem::replace(&mut lap, Instant::now()).elapsed();
                answers.push(answer);
            }
            Ok(answers)
        })
        .await
    }

    async fn script(&self, sql: &str) -> Result<()> {
        let sql = sql.to_owned();
        self.with_connection(move |_, connection| Ok(connection.execute_batch(&sql)?))
            .await
    }

    async fn stall(&self, duration: Duration) -> Result<()> {
        self.with_connection(move |_, connection| {
            connection.execute_batch("BEGIN IMMEDIATE")?;
            std::thread::sleep(duration);
            Ok(connection.execute_batch("COMMIT")?)
        })
        .await
    }

    async fn remove(&self) -> Result<()> {
        // The file goes with the run's scratch folder.
        self.0.idle.lock().clear();
        Ok(())
    }
}

fn run(
    connection: &Connection,
    statement: &Statement,
    writer: Option<&Mutex<()>>,
) -> Result<Answer> {
    let mut prepared = connection.prepare_cached(&statement.sql)?;
    let writes = !prepared.readonly();
    let _writing = writer.filter(|_| writes).map(Mutex::lock);
    // To SQLite `$2` is a name, placed by its first use, so it is bound by that name.
    for position in 1..=prepared.parameter_count() {
        let number = prepared
            .parameter_name(position)
            .and_then(|name| name[1..].parse().ok())
            .unwrap_or(position);
        prepared.raw_bind_parameter(position, statement.parameters.get(number.wrapping_sub(1)))?;
    }
    let columns = prepared.column_count();
    let rows = prepared.raw_query().mapped(|row| {
        (0..columns)
            .map(|column| row.get_ref(column).map(cell))
            .collect()
    });
    let rows = rows.collect::<Result<_, _>>()?;
    Ok(Answer {
        rows,
        changed: if writes { connection.changes() } else { 0 },
        busy: Duration::ZERO,
    })
}

fn cell(value: ValueRef<'_>) -> Cell {
    match value {
        ValueRef::Null => Cell::Null,
        ValueRef::Integer(integer) => Cell::Integer(integer),
        ValueRef::Real(real) => real.to_string().as_str().into(),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => encoding_rs::UTF_8
            .decode_without_bom_handling(bytes)
            .0
            .as_ref()
            .into(),
    }
}

impl ToSql for Cell {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Null => parameter.assign_null(),
            Self::Integer(integer) => parameter.assign_int(*integer),
            Self::Text(text) => parameter.assign_transient_text(text),
        }
    }
}
