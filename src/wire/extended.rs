//! The extended query protocol: Parse, Bind, Describe, Execute and Close.

use std::sync::Arc;

use bytes::BytesMut;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, Parse, ParseComplete,
};
use postgres_types::Type as Pg;

use super::channel::{decode, text_of};
use super::connection::{Connection, Failure};
use super::decode::parameter;
use super::encode::{is_binary, type_oids};
use crate::error::Result;
use crate::session::{Description, Portal, Prepared};
use crate::types::Type;
use crate::{bail, error};

const STATEMENT: u8 = b'S';
const PORTAL: u8 = b'P';

impl Connection<'_> {
    pub fn extended(&mut self, frame: BytesMut) -> Result<(), Failure> {
        match frame[0] {
            b'P' => {
                text_of(&frame, 1)?;
                self.parse(decode(frame)?)
            }
            b'B' => self.bind(decode(frame)?),
            b'D' => self.describe(decode(frame)?),
            b'E' => self.execute(decode(frame)?),
            _ => Ok(self.close(decode(frame)?)?),
        }
    }

    fn parse(&mut self, message: Parse) -> Result<(), Failure> {
        let name = message.name.unwrap_or_default();
        if name.is_empty() {
            self.session.statements.remove("");
        } else if self.session.statements.contains_key(&name) {
            bail!(DuplicatePreparedStatement, "prepared statement \"{name}\" already exists");
        }
        let declared = message
            .type_oids
            .iter()
            .map(|oid| Pg::from_oid(*oid).filter(|ty| *ty != Pg::UNKNOWN))
            .collect();
        let prepared = self
            .session
            .prepare(&message.query, declared)
            .map_err(|error| Failure::at(error, &message.query))?;
        // A client keeps a named statement, and would not learn until later that it cannot run.
        if !name.is_empty() {
            self.description(&prepared)?;
        }
        self.session.statements.insert(name, prepared);
        Ok(self.peer.channel.send(&ParseComplete::new())?)
    }

    fn statement(&self, name: Option<&str>) -> Result<Arc<Prepared>> {
        let name = name.unwrap_or_default();
        let found = self.session.statements.get(name).cloned();
        found.ok_or_else(|| {
            error!(InvalidSqlStatementName, "prepared statement \"{name}\" does not exist")
        })
    }

    fn description<'p>(&mut self, prepared: &'p Prepared) -> Result<&'p Description, Failure> {
        self.session
            .describe(prepared, self.peer)
            .map_err(|error| Failure::at(error, &prepared.text))
    }

    fn bind(&mut self, message: Bind) -> Result<(), Failure> {
        let prepared = self.statement(message.statement_name.as_deref())?;
        let name = message.portal_name.unwrap_or_default();
        if !name.is_empty() && self.session.portals.contains_key(&name) {
            bail!(DuplicateCursor, "portal \"{name}\" already exists");
        }
        let (given, wanted) = (message.parameters.len(), prepared.declared.len());
        if given != wanted {
            bail!(
                ProtocolViolation,
                "bind message supplies {given} parameters, but the statement requires {wanted}"
            );
        }
        let zone = self.session.settings().time_zone();
        let mut values = Vec::with_capacity(given);
        for (index, (bytes, declared)) in
            message.parameters.iter().zip(&prepared.declared).enumerate()
        {
            let (wire_type, ty) = match declared {
                Some(declared) => (declared.clone(), Type::from_postgres(declared)),
                None => {
                    let inferred = self.description(&prepared)?.parameters[index].clone();
                    (inferred.postgres(), inferred)
                }
            };
            let binary = is_binary(&message.parameter_format_codes, index, given)?;
            let value = parameter(bytes.as_deref(), binary, &wire_type, ty, zone);
            values.push(
                value.map_err(|error| error.within(format_args!("parameter ${}", index + 1)))?,
            );
        }
        self.session
            .portals
            .insert(name, Portal::new(prepared, values, message.result_column_format_codes));
        Ok(self.peer.channel.send(&BindComplete::new())?)
    }

    fn describe(&mut self, message: Describe) -> Result<(), Failure> {
        let shape = match message.target_type {
            STATEMENT => {
                let prepared = self.statement(message.name.as_deref())?;
                let description = self.description(&prepared)?;
                let types = prepared.declared.iter().zip(&description.parameters);
                let oids = types.map(|(declared, inferred)| {
                    declared.clone().unwrap_or_else(|| inferred.postgres()).oid()
                });
                self.peer.channel.send(&ParameterDescription::new(oids.collect()))?;
                let shape = description
                    .columns
                    .clone()
                    .map(|columns| self.session.shape(columns, Vec::new()));
                shape.inspect(|shape| _ = prepared.promised.set(type_oids(shape)))
            }
            PORTAL => self.with_portal(message.name, |this, portal| {
                this.session.describe_portal(portal, this.peer)
            })?,
            other => bail!(ProtocolViolation, "invalid DESCRIBE message subtype {other}"),
        };
        match shape {
            Some(shape) => self.peer.describe(&shape)?,
            None => self.peer.channel.send(&NoData::new())?,
        }
        Ok(())
    }

    fn execute(&mut self, message: Execute) -> Result<(), Failure> {
        let limit = u64::try_from(message.max_rows).ok().filter(|limit| *limit > 0);
        let completion = self.with_portal(message.name, |this, portal| {
            this.peer.describes_rows = false;
            this.peer.promised = portal.prepared().promised.get().cloned();
            this.session.execute(portal, limit, false, this.peer)
        })?;
        Ok(self.peer.complete(completion)?)
    }

    /// Takes the portal out of the session while `work` needs both.
    fn with_portal<T>(
        &mut self,
        name: Option<String>,
        work: impl FnOnce(&mut Self, &mut Portal) -> Result<T>,
    ) -> Result<T, Failure> {
        let name = name.unwrap_or_default();
        let Some(mut portal) = self.session.portals.remove(&name) else {
            bail!(InvalidCursorName, "portal \"{name}\" does not exist");
        };
        let outcome =
            work(self, &mut portal).map_err(|error| Failure::at(error, &portal.prepared().text));
        self.session.portals.insert(name, portal);
        outcome
    }

    fn close(&mut self, message: Close) -> Result<()> {
        let name = message.name.unwrap_or_default();
        match message.target_type {
            STATEMENT => drop(self.session.statements.remove(&name)),
            PORTAL => drop(self.session.portals.remove(&name)),
            other => bail!(ProtocolViolation, "invalid CLOSE message subtype {other}"),
        }
        self.peer.channel.send(&CloseComplete::new())
    }
}
