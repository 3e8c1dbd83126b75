//! One table as a sink.

use std::sync::Arc;

use async_trait::async_trait;
use deltatap_core::{Capabilities, Epoch, Error, Layout, Mode, Reader, Result, Sink, StreamId, TargetState, Writer};

use crate::{
    catalog::Relation,
    config::ColumnCase,
    connect::{Pool, Transaction},
    ddl::{self, Design},
    names::{TableName, literal},
    own_key::OwnKey,
    progress::{self, Claim, ColumnTypes},
    reader::PostgresReader,
    target,
    writer::PostgresWriter,
};

pub(crate) struct Settings {
    pub(crate) table: TableName,
    pub(crate) progress_table: TableName,
    pub(crate) index: Vec<Vec<String>>,
    pub(crate) column_case: ColumnCase,
}

pub(crate) struct PostgresSink {
    pub(crate) pool: Arc<Pool>,
    pub(crate) settings: Arc<Settings>,
}

impl PostgresSink {
    async fn begin_reading(&self) -> Result<Transaction> {
        self.pool.lease(1).await.begin_reading().await
    }

    async fn plan(&self, transaction: &Transaction, layout: &Layout) -> Result<Vec<String>> {
        let Settings { table, progress_table, .. } = &*self.settings;
        let mut statements = Vec::new();
        let has_progress = ddl::exists(transaction, progress_table).await?;
        let before = if has_progress {
            require(transaction, progress_table, &["SELECT", "INSERT", "UPDATE"]).await?;
            progress::latest_types(transaction, &self.settings).await?
        } else {
            plan_creation(transaction, progress_table, progress::create_statement(progress_table), &mut statements)
                .await?;
            ColumnTypes::new()
        };
        let mut relation = Relation::read(transaction, table).await?;
        let design = Design::new(&self.settings, layout, relation.as_ref())?;
        if let Some(relation) = &mut relation {
            let own_key = if has_progress { OwnKey::read(transaction, progress_table, relation).await? } else { None };
            let removal = own_key.filter(|key| !key.suits(&design)).map(|key| key.removal(table, relation));
            let alterations = [removal.unwrap_or_default(), design.alterations(relation, &before)].concat();
            design.check_fit(relation, &alterations)?;
            target::bind(transaction, &design, layout, relation).await?;
            let all = ["SELECT", "INSERT", "UPDATE", "DELETE"];
            require(transaction, table, if layout.mode.holds_current_state() { &all } else { &all[..2] }).await?;
            statements.extend(alterations);
        } else {
            plan_creation(transaction, table, design.create_statement(), &mut statements).await?;
        }
        statements.extend(design.missing_indexes(relation.as_ref()));
        Ok(statements)
    }
}

/// Adds the statements that create a table, and confirms that the user may run them.
async fn plan_creation(
    transaction: &Transaction,
    table: &TableName,
    create: String,
    statements: &mut Vec<String>,
) -> Result<()> {
    let create_schema = ddl::missing_schema(transaction, table).await?;
    let allowed = match (&create_schema, &table.schema) {
        (Some(_), _) => "has_database_privilege(current_database(), 'CREATE')".into(),
        (None, Some(schema)) => format!("has_schema_privilege({}, 'CREATE')", literal(schema)),
        (None, None) => "has_schema_privilege(current_schema(), 'CREATE')".into(),
    };
    statements.extend(create_schema.filter(|statement| !statements.contains(statement)));
    statements.push(create);
    if transaction.holds(&allowed).await? {
        return Ok(());
    }
    Err(Error::unauthorized(format!("the user may not create {}", table.plain()))
        .help(format!("grant CREATE, or have an owner run: {}", statements.join("; "))))
}

async fn require(transaction: &Transaction, table: &TableName, privileges: &[&str]) -> Result<()> {
    let held = privileges.iter().map(|privilege| format!("has_table_privilege({}, '{privilege}')", table.regclass()));
    if transaction.holds(&held.collect::<Vec<_>>().join(" AND ")).await? {
        return Ok(());
    }
    Err(Error::unauthorized(format!("the user lacks privileges on {}", table.plain()))
        .help(format!("have its owner run: GRANT {} ON {table} TO the user", privileges.join(", "))))
}

#[async_trait]
impl Sink for PostgresSink {
    fn target(&self) -> String {
        format!("{} at {}", self.settings.table.plain(), self.pool.address())
    }

    fn capabilities(&self) -> Capabilities {
        let modes = &[Mode::Mirror, Mode::Append, Mode::Changes, Mode::Rollup];
        Capabilities { modes, default_mode: Mode::Append, holds_position: true, ordered: false }
    }

    async fn check(&self, layout: &Layout) -> Result<Vec<String>> {
        let transaction = self.begin_reading().await?;
        let statements =
            self.plan(&transaction, layout).await.map_err(|error| error.about(self.settings.table.plain()))?;
        transaction.commit().await?;
        Ok(statements)
    }

    async fn inspect(&self, stream: &StreamId) -> Result<TargetState> {
        let transaction = self.begin_reading().await?;
        let state = progress::read(&transaction, &self.settings, stream).await?;
        transaction.commit().await?;
        Ok(state)
    }

    async fn read(&self, stream: &StreamId) -> Result<Option<Box<dyn Reader>>> {
        let transaction = self.begin_reading().await?;
        let state = progress::read(&transaction, &self.settings, stream).await?;
        Ok(Some(Box::new(PostgresReader { transaction, settings: self.settings.clone(), state })))
    }

    async fn open(&self, stream: &StreamId, epoch: Epoch) -> Result<(Box<dyn Writer>, TargetState)> {
        let claim = Claim::new(self.settings.progress_table.clone(), stream.clone(), epoch);
        let (lease, name) = (self.pool.lease(1).await, claim.connection_name());
        claim.evict_earlier(lease.begin(&name).await?).await?;
        let transaction = lease.begin(&name).await?;
        claim.take(&transaction).await?;
        let oid =
            transaction.fetch(&format!("SELECT to_json({}::oid::bigint)", self.settings.table.regclass())).await?;
        let state = progress::read(&transaction, &self.settings, stream).await?;
        transaction.commit().await?;
        Ok((Box::new(PostgresWriter::new(self.pool.clone(), self.settings.clone(), claim, oid)), state))
    }
}
