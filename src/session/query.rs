//! Queries and EXPLAIN, and what the binder is given to work with.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;

use super::rows::Rows;
use super::run::Run;
use super::{Caller, Service};
use crate::bind::{self, Environment, Host};
use crate::error::Result;
use crate::plan::{self, Audience, Job, TRANSFORM_DIRECTORY};
use crate::settings::Settings;
use crate::sql::command::{Command, Definition};
use crate::sql::{Query, Statement};
use crate::types::{Column, Type};
use crate::users::User;
use crate::warehouse::Snapshot;
use crate::{error, functions};

impl Run<'_> {
    /// For a statement that reads: it sees the rows that earlier INSERTs have buffered.
    pub fn environment(&mut self) -> Result<Environment> {
        self.write_buffers()?;
        self.environment_as_is()
    }

    pub fn environment_as_is(&mut self) -> Result<Environment> {
        let snapshot = self.snapshot()?;
        self.environment_at(snapshot)
    }

    pub fn environment_at(&self, snapshot: Snapshot) -> Result<Environment> {
        let settings = Arc::clone(&self.state.settings);
        let (routines, snapshot) = (self.routines_at(&snapshot)?, Arc::new(snapshot));
        let functions = functions::Context {
            zone: settings.time_zone(),
            now: self.now,
            user: self.user.name.clone(),
            database: self.state.database.clone(),
            settings,
        };
        Ok(Environment {
            catalog: self.catalog(&snapshot, &functions, &routines),
            search_path: super::set::search_path(&functions.settings).collect(),
            routines,
            snapshot,
            functions,
            parameters: self.parameters.clone(),
            host: Arc::new(SessionHost {
                service: Arc::clone(&self.service),
                user: Arc::clone(&self.user),
            }),
        })
    }

    pub fn plan(&self, plan: LogicalPlan) -> Result<Job> {
        self.plan_under(Arc::clone(&self.state.settings), plan)
    }

    /// Plans a job that uses no worker, and so cannot lose one.
    pub fn plan_locally(&self, plan: LogicalPlan) -> Result<Job> {
        let mut settings = Settings::clone(&self.state.settings);
        settings.set("skep.distribute", "never");
        self.plan_under(Arc::new(settings), plan)
    }

    fn plan_under(&self, mut settings: Arc<Settings>, plan: LogicalPlan) -> Result<Job> {
        if let Some(directory) = &self.resources.directory {
            Arc::<Settings>::make_mut(&mut settings)
                .set(TRANSFORM_DIRECTORY, &directory.location().path().to_string_lossy());
        }
        self.service.engine.plan(plan, &settings)
    }

    /// For what a user wrote, and not for the plans that skep adds. `queries` are the outermost.
    pub fn check_strictly<'q>(
        &self,
        plans: impl IntoIterator<Item = &'q LogicalPlan>,
        queries: impl IntoIterator<Item = &'q Query>,
    ) -> Result<()> {
        let sorts_all = queries.into_iter().any(|it| !it.order_by.is_empty() && it.limit.is_none());
        plan::check_strictly(plans, sorts_all, &self.state.settings)
    }

    pub fn query(&mut self, query: &Query) -> Result<Rows> {
        let environment = self.environment()?;
        let bound = bind::query_for_display(&environment, query)?;
        self.check_strictly([&bound.plan], [query])?;
        Ok(Rows::of_job(bound.columns, self.plan(bound.plan)?, environment.snapshot))
    }

    /// As in Hive, EXPLAIN ANALYZE runs a write and then discards what it wrote.
    pub fn explain(&mut self, statement: &Statement, analyze: bool) -> Result<Rows> {
        let environment = self.environment()?;
        let mut _staged = Vec::new();
        let query = match statement {
            Statement::Query(query) => Some(&**query),
            Statement::Command(command) => match &**command {
                Command::Definition(Definition::CreateTable(table)) => table.query.as_ref(),
                _ => None,
            },
            _ => None,
        };
        let plan = match (statement, query) {
            (_, Some(query)) => {
                let plan = bind::query(&environment, query)?.plan;
                self.check_strictly([&plan], [query])?;
                plan
            }
            (Statement::Insert(insert), _) => {
                let writes = self.writes_of(&environment, insert)?;
                let plan;
                (plan, _staged) = self.stage(&environment.snapshot, writes)?;
                plan
            }
            (Statement::Modify(modify), _) => self.bind_modify(&environment, modify)?.changes,
            _ => {
                return Rows::of_lines(
                    "Explain",
                    ["No stages: this statement reads no data.".to_owned()],
                );
            }
        };
        let job = self.plan(plan)?.for_audience(Audience::Nobody);
        if analyze {
            self.drain(
                &mut Rows::of_job(Vec::new(), job.clone(), environment.snapshot),
                None,
                |_, _| Ok(()),
            )?;
        }
        Rows::of_lines("Explain", job.explain(analyze))
    }
}

pub(super) fn explain_columns() -> Vec<Column> {
    vec![Column::new("Explain", Type::String)]
}

/// Answers the binder's questions about the user and the server.
struct SessionHost {
    service: Arc<Service>,
    user: Arc<User>,
}

impl Host for SessionHost {
    fn check_read(&self, database: &str) -> Result<()> {
        self.user.check_read(database)
    }

    fn check_transform(&self) -> Result<()> {
        match self.service.caller {
            Caller::Script => Ok(()),
            Caller::Connections { allow_transform: true, .. } if self.user.is_admin() => Ok(()),
            Caller::Connections { .. } => Err(error!(
                InsufficientPrivilege,
                "TRANSFORM runs a program on the server, so it needs an admin user and a server started with --allow-transform"
            )),
        }
    }
}
