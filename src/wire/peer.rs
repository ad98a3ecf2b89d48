//! The client at the other end: what a session's output looks like on the wire.

use std::fs::File;
use std::io::{Read, Write};

use arrow::array::RecordBatch;
use pgwire::messages::copy::{CopyDone, CopyInResponse, CopyOutResponse};
use pgwire::messages::data::{FieldDescription, RowDescription};
use pgwire::messages::extendedquery::PortalSuspended;
use pgwire::messages::response::{
    CommandComplete, EmptyQueryResponse, ErrorResponse, NoticeResponse,
};

use super::channel::{Channel, MAX_MESSAGE_BYTES, text_of, with_length};
use super::copy::{CopyReader, CopyWriter};
use super::encode::{RowEncoder, is_binary, type_oids, wire_type};
use crate::error::{Error, Result};
use crate::session::{Client, Completion, CopyFormat, Notice, Severity, Shape, Transfer};
use crate::{bail, error};

/// The protocol counts columns in 16 bits, which some clients take as signed.
const MAX_COLUMNS: usize = i16::MAX as usize;
/// How much of a message is sent. Drivers refuse very long ones.
const MAX_MESSAGE_CHARACTERS: usize = 4000;
/// How many rows of a COPY are encoded at once, so that they leave while they are in the cache.
const COPY_ROWS: usize = 512;

pub struct Peer {
    pub channel: Channel,
    /// The simple protocol describes each result; in the extended one the client asks.
    pub describes_rows: bool,
    /// The column types that the client was told the next result would have.
    pub promised: Option<Vec<u32>>,
    mode: Mode,
}

enum Mode {
    Idle,
    Rows { shape: Shape, has_cut_nanoseconds: bool },
    CopyOut(CopyWriter, Option<File>),
    CopyIn(Box<CopyReader>, Option<File>),
}

impl Peer {
    pub fn new(channel: Channel) -> Self {
        Self { channel, describes_rows: true, promised: None, mode: Mode::Idle }
    }

    pub fn describe(&mut self, shape: &Shape) -> Result<()> {
        let count = column_count(shape)?;
        let field = |(index, column): (usize, &crate::types::Column)| {
            let ty = wire_type(&column.ty, &shape.settings);
            let format = i16::from(is_binary(&shape.formats, index, count as usize)?);
            let name = column.name.replace('\0', "");
            Ok(FieldDescription::new(
                name,
                0,
                0,
                ty.postgres().oid(),
                ty.postgres_size(),
                ty.postgres_modifier(),
                format,
            ))
        };
        self.channel.send(&RowDescription::new(
            shape.columns.iter().enumerate().map(field).collect::<Result<_>>()?,
        ))
    }

    pub fn complete(&mut self, completion: Completion) -> Result<()> {
        self.end_rows()?;
        match completion {
            Completion::Done(tag) => self.channel.send(&CommandComplete::new(tag)),
            Completion::Suspended => self.channel.send(&PortalSuspended::new()),
            Completion::Empty => self.channel.send(&EmptyQueryResponse::new()),
        }
    }

    fn end_rows(&mut self) -> Result<()> {
        self.promised = None;
        if let Mode::Rows { has_cut_nanoseconds: true, .. } =
            std::mem::replace(&mut self.mode, Mode::Idle)
        {
            let message = "PostgreSQL's types end at microseconds, so nanoseconds were left out; \
                           cast to STRING or SET skep.output=hive to see them";
            self.notice(Notice { severity: Severity::Warning, message: message.to_owned() })?;
        }
        Ok(())
    }

    /// Forgets the result or the COPY that an error has cut short.
    pub fn abandon(&mut self) {
        (self.mode, self.promised) = (Mode::Idle, None);
    }

    pub fn send_error(
        &mut self,
        severity: &str,
        error: &Error,
        position: Option<usize>,
    ) -> Result<()> {
        let mut fields = message_fields(severity, error.code().sqlstate(), error.message());
        fields.extend(error.remedy().map(|hint| (b'H', printable(hint))));
        fields.extend(position.map(|position| (b'P', position.to_string())));
        self.channel.send(&ErrorResponse::new(fields))
    }

    /// Sends COPY data: to the file if there is one, and otherwise as a message.
    fn copy_out(&mut self, write: impl FnOnce(&CopyWriter, &mut Vec<u8>)) -> Result<()> {
        let Mode::CopyOut(writer, file) = &mut self.mode else { return Ok(()) };
        let before = self.channel.output.len();
        write(writer, &mut self.channel.output);
        if let Some(file) = file {
            let outcome = file.write_all(&self.channel.output[before..]);
            self.channel.output.truncate(before);
            outcome?;
        }
        self.channel.flush_if_full()
    }

    /// The next piece of COPY data; `None` at its end.
    fn receive_copy(
        channel: &mut Channel,
        file: &mut Option<File>,
    ) -> Result<Option<bytes::Bytes>> {
        if let Some(file) = file {
            let mut data = Vec::new();
            return Ok((file.take(1 << 20).read_to_end(&mut data)? > 0).then(|| data.into()));
        }
        loop {
            let frame = channel.read_frame(true, MAX_MESSAGE_BYTES)?;
            match frame[0] {
                b'd' => return Ok(Some(frame.freeze().slice(5..))),
                b'c' => return Ok(None),
                b'f' => bail!(QueryCanceled, "COPY from stdin failed: {}", text_of(&frame, 0)?),
                b'H' | b'S' => {}
                other => bail!(
                    ProtocolViolation,
                    "unexpected message type {other} during COPY from stdin"
                ),
            }
        }
    }
}

impl Client for Peer {
    fn notice(&mut self, notice: Notice) -> Result<()> {
        let sqlstate = if notice.severity == Severity::Warning { "01000" } else { "00000" };
        self.channel.send(&NoticeResponse::new(message_fields(
            notice.severity.name(),
            sqlstate,
            &notice.message,
        )))
    }

    fn start_rows(&mut self, shape: &Shape) -> Result<()> {
        if self.promised.as_ref().is_some_and(|promised| *promised != type_oids(shape)) {
            return Err(error!(FeatureNotSupported, "cached plan must not change result type")
                .hint("Prepare the statement again."));
        }
        column_count(shape)?;
        if self.describes_rows {
            self.describe(shape)?;
        }
        self.mode = Mode::Rows { shape: shape.clone(), has_cut_nanoseconds: false };
        Ok(())
    }

    fn send_rows(&mut self, batch: &RecordBatch) -> Result<()> {
        if let Mode::CopyOut(writer, _) = &self.mode {
            let encoder = writer.encoder(batch)?;
            return (0..batch.num_rows()).step_by(COPY_ROWS).try_for_each(|first| {
                let rows = first..batch.num_rows().min(first + COPY_ROWS);
                self.copy_out(|writer, out| writer.rows(&encoder, rows, out))
            });
        }
        let Mode::Rows { shape, has_cut_nanoseconds } = &mut self.mode else { return Ok(()) };
        let encoder = RowEncoder::new(batch, shape)?;
        *has_cut_nanoseconds |= encoder.cuts_nanoseconds();
        for row in 0..batch.num_rows() {
            self.channel.output.push(b'D');
            with_length(&mut self.channel.output, true, |out| encoder.write_row(row, out));
            self.channel.flush_if_full()?;
        }
        Ok(())
    }

    fn keep_waiting(&mut self) -> Result<()> {
        self.channel.flush()?;
        self.channel.probe()
    }

    fn start_copy_out(&mut self, Transfer { shape, style, file }: Transfer) -> Result<()> {
        let (format, count) = (i8::from(style.format == CopyFormat::Binary), column_count(&shape)?);
        if file.is_none() {
            self.channel.send(&CopyOutResponse::new(
                format,
                count,
                vec![format.into(); count as usize],
            ))?;
        }
        self.mode = Mode::CopyOut(CopyWriter::new(shape, style, file.is_none()), file);
        self.copy_out(CopyWriter::header)
    }

    fn finish_copy_out(&mut self) -> Result<()> {
        self.copy_out(CopyWriter::trailer)?;
        match std::mem::replace(&mut self.mode, Mode::Idle) {
            Mode::CopyOut(_, Some(file)) => Ok(file.sync_all()?),
            _ => self.channel.send(&CopyDone::new()),
        }
    }

    fn start_copy_in(&mut self, Transfer { shape, style, file }: Transfer) -> Result<()> {
        let (format, count) = (i8::from(style.format == CopyFormat::Binary), column_count(&shape)?);
        if file.is_none() {
            self.channel.send(&CopyInResponse::new(
                format,
                count,
                vec![format.into(); count as usize],
            ))?;
            self.channel.flush()?;
        }
        self.mode = Mode::CopyIn(CopyReader::new(shape, style).into(), file);
        Ok(())
    }

    fn next_copy_in(&mut self) -> Result<Option<RecordBatch>> {
        let Mode::CopyIn(reader, file) = &mut self.mode else { return Ok(None) };
        reader.next_batch(|| Self::receive_copy(&mut self.channel, file))
    }
}

fn column_count(shape: &Shape) -> Result<i16> {
    i16::try_from(shape.columns.len()).map_err(|_| {
        error!(ProgramLimitExceeded, "a result can have at most {MAX_COLUMNS} columns")
    })
}

fn message_fields(severity: &str, sqlstate: &str, message: &str) -> Vec<(u8, String)> {
    vec![
        (b'S', severity.to_owned()),
        (b'V', severity.to_owned()),
        (b'C', sqlstate.to_owned()),
        (b'M', printable(message)),
    ]
}

/// A NUL would end the field, and let the rest of a user's text pass for other fields.
fn printable(text: &str) -> String {
    text.chars()
        .take(MAX_MESSAGE_CHARACTERS)
        .map(|character| if character == '\0' { char::REPLACEMENT_CHARACTER } else { character })
        .collect()
}
