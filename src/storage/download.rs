//! Positioned reads of a remote file, served from a few large requests that run ahead of them.
//! When the allowance for those is used up, each read is a request of its own.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use std::sync::atomic::Ordering;

use bytes::Bytes;
use itertools::Itertools;
use parking_lot::Mutex;

use super::allowance::{self, Share};
use super::store::{TRAFFIC, Task, store_of};
use super::{Location, Sequential, bins};
use crate::error::Result;
use crate::{bail, error};

/// The most that one request asks for, unless the allowance would hold fewer than [`PIECES_AHEAD`].
const PIECE_BYTES: u64 = 8 << 20;
/// A gap shorter than this costs less to read than another request does.
const MAX_GAP_BYTES: u64 = 512 << 10;
/// How many requests run ahead of the reader.
const PIECES_AHEAD: usize = 8;
/// How far they do, for a reader that goes in order.
const BYTES_AHEAD: u64 = 2 * PIECE_BYTES;
/// The least that a read which was not expected fetches, and how many such are kept.
const STRAY_BYTES: u64 = 64 << 10;
const STRAYS_KEPT: usize = 4;
/// A file no larger is fetched whole, since its header, footer and body would each cost a request.
const SMALL_FILE_BYTES: u64 = 256 << 10;
/// How often one read follows a file that commits keep moving.
const MAX_MOVES: usize = 5;

#[derive(Debug)]
pub struct Download {
    location: Location,
    identity: String,
    size: u64,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    /// Where the file is now, and its identity there.
    source: (Location, String),
    /// What the reader is expected to want, in order.
    pieces: VecDeque<Piece>,
    access: Access,
    strays: VecDeque<Piece>,
}

/// How the expected ranges are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// From first to last, so that what is passed can be freed.
    InOrder,
    /// Side by side, as the columns of a row group are. All are kept until others are expected.
    AnyOrder,
}

#[derive(Debug)]
struct Piece {
    range: Range<u64>,
    fetch: Option<Task<Option<Bytes>>>,
    bytes: Option<Bytes>,
    share: Option<Share>,
}

impl Piece {
    fn new(range: Range<u64>) -> Self {
        Self { range, fetch: None, bytes: None, share: None }
    }

    /// Whether it has, or now gets, room in the allowance.
    fn find_room(&mut self) -> bool {
        self.share = self.share.take().or_else(|| Share::take(self.range.end - self.range.start));
        self.share.is_some()
    }

    fn start(&mut self, source: &(Location, String)) -> Result<()> {
        if self.fetch.is_none() && self.bytes.is_none() {
            let (store, (file, identity), range) =
                (store_of(&source.0)?, source.clone(), self.range.clone());
            self.fetch = Some(Task::start(async move {
                let bytes = store.read(&file, &identity, range).await?;
                let length = bytes.as_ref().map_or(0, Bytes::len);
                TRAFFIC.bytes_read.fetch_add(length as u64, Ordering::Relaxed);
                Ok(bytes)
            })?);
        }
        Ok(())
    }
}

impl Download {
    pub fn new(location: Location, identity: String, size: u64) -> Self {
        let pieces = (size <= SMALL_FILE_BYTES).then(|| Piece::new(0..size)).into_iter().collect();
        let source = (location.clone(), identity.clone());
        let state =
            Mutex::new(State { source, pieces, access: Access::AnyOrder, strays: VecDeque::new() });
        Self { location, identity, size, state }
    }

    /// Says that these ranges are read next.
    pub fn expect(&self, ranges: impl IntoIterator<Item = Range<u64>>, access: Access) {
        if self.size <= SMALL_FILE_BYTES {
            return;
        }
        let mut runs: Vec<Range<u64>> = Vec::new();
        for range in ranges.into_iter().sorted_by_key(|range| range.start) {
            let range = range.start..range.end.min(self.size);
            match runs.last_mut() {
                _ if range.is_empty() => {}
                Some(last) if (last.start..last.end + MAX_GAP_BYTES).contains(&range.start) => {
                    last.end = last.end.max(range.end);
                }
                _ => runs.push(range),
            }
        }
        let most = (allowance::total() / PIECES_AHEAD as u64).clamp(STRAY_BYTES, PIECE_BYTES);
        let cut = |run: Range<u64>| {
            let length = run.end - run.start;
            // Even pieces, so that a run just over the limit leaves no tiny request.
            let step = length.div_ceil(length.div_ceil(most));
            let starts = run.clone().step_by(step as usize);
            starts.map(move |start| Piece::new(start..run.end.min(start + step)))
        };
        let mut state = self.state.lock();
        (state.pieces, state.access) = (runs.into_iter().flat_map(cut).collect(), access);
    }

    /// The range must lie within the file.
    pub fn read_exact_at(&self, mut buffer: &mut [u8], mut offset: u64) -> Result<()> {
        let mut state = self.state.lock();
        while !buffer.is_empty() {
            let bytes = self.bytes_at(&mut state, offset..offset + buffer.len() as u64);
            let bytes = bytes
                .map_err(|error| error.within(format_args!("cannot read {}", self.location)))?;
            let filled;
            (filled, buffer) = buffer.split_at_mut(bytes.len().min(buffer.len()));
            filled.copy_from_slice(&bytes[..filled.len()]);
            offset += filled.len() as u64;
        }
        Ok(())
    }

    /// Some bytes from the start of `wanted`.
    fn bytes_at(&self, state: &mut State, wanted: Range<u64>) -> Result<Bytes> {
        let State { source, pieces, access, strays } = state;
        let holds = |piece: &Piece| piece.range.contains(&wanted.start);
        let mut expected = pieces.iter().position(holds);
        if let Some(at) = &mut expected {
            if *access == Access::InOrder {
                pieces.drain(..std::mem::take(at));
            }
            let mut ahead = 0;
            for piece in pieces.iter_mut().skip(*at).take(1 + PIECES_AHEAD) {
                if (ahead > BYTES_AHEAD && *access == Access::InOrder) || !piece.find_room() {
                    break;
                }
                piece.start(source)?;
                ahead += piece.range.end - piece.range.start;
            }
        }
        let piece = if let Some(at) = expected.filter(|&at| pieces[at].share.is_some()) {
            &mut pieces[at]
        } else if let Some(at) = strays.iter().position(holds) {
            &mut strays[at]
        } else if wanted.end - wanted.start >= STRAY_BYTES {
            &mut Piece::new(wanted.start..wanted.end.min(wanted.start + PIECE_BYTES))
        } else {
            // A footer is read from its end backwards.
            let start = wanted.start.min(self.size.saturating_sub(STRAY_BYTES));
            strays.truncate(STRAYS_KEPT - 1);
            strays.push_front(Piece::new(start..self.size.min(start + STRAY_BYTES)));
            &mut strays[0]
        };
        let skipped = (wanted.start - piece.range.start) as usize;
        Ok(self.finish(piece, source)?.slice(skipped..))
    }

    /// Waits for a piece, and follows the file if it has moved.
    fn finish(&self, piece: &mut Piece, source: &mut (Location, String)) -> Result<Bytes> {
        for _ in 0..MAX_MOVES {
            piece.start(source)?;
            if let Some(mut fetch) = piece.fetch.take() {
                piece.bytes = fetch.wait()?;
            }
            match &piece.bytes {
                Some(bytes) if bytes.len() as u64 == piece.range.end - piece.range.start => {
                    return Ok(bytes.clone());
                }
                Some(_) => bail!(DataCorrupted, "it shrank while it was being read"),
                None => {}
            }
            if let Some(found) = bins::follow(&self.location, &self.identity)? {
                *source = (found.location, found.identity);
            }
        }
        Err(error!(UndefinedFile, "another program removed or changed it during the query"))
    }

    /// Reads the whole file.
    pub fn reader(self) -> impl io::Read + Send {
        self.expect(std::iter::once(0..self.size), Access::InOrder);
        Sequential::new(0..self.size, move |buffer, offset| self.read_exact_at(buffer, offset))
    }
}
