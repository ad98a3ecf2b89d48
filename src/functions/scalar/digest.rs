//! Hashes, checksums, ciphers and encodings.

use std::sync::Arc;

use aes::cipher::{BlockCipherDecrypt, BlockCipherEncrypt, KeyInit};
use arrow::array::ArrayRef;
use arrow::datatypes::Int32Type;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD_INDIFFERENT};
use sha2::Digest;

use crate::bail;
use crate::error::Result;
use crate::functions::call::Call;
use crate::functions::kernel::{Batch, Kernel};
use crate::functions::recipe::Maker;
use crate::functions::registry::family;
use crate::functions::{cast, constant};
use crate::types::{HashVersion, Type, Typed, hive_hash, raw_bytes};

family!("Hashes, ciphers and encodings", Scalar {
    "hash", "hash(a, ...)", "Hive's hash, which places rows in reducers and in version 1 buckets."
        => |call| {
            // `ObjectInspectorUtils.hashCode` takes a timestamp as an instant in the local zone.
            let keys = call.args.iter().map(|key| cast(key.clone(), &key.ty.with_instants(), call.context));
            let keys = keys.collect::<Result<_>>()?;
            call.arity(1..).map(|_| hash(keys, HashVersion::V1, None))
        };
    "murmur_hash", "murmur_hash(a, ...)", "The hash that places rows in version 2 buckets."
        => |call| Ok(hash(call.arity(1..)?.args, HashVersion::V2, None));
    "crc32", "crc32(data)", "The CRC-32 of a string or binary, as a BIGINT."
        => |call| data(call, 1)?.bigint(|row| i64::from(crc32fast::hash(row.binary(0))));
    "md5", "md5(data)", "The MD5 digest, in hex." => |call| digest::<md5::Md5>(data(call, 1)?);
    "sha1" | "sha", "sha1(data)", "The SHA-1 digest, in hex." => |call| {
        data(call, 1)?.bytes(Type::String, |row, out| {
            let digest = ring::digest::digest(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, row.binary(0));
            write_hex(digest.as_ref(), out);
        })
    };
    "sha2", "sha2(data, bits)", "The SHA-2 digest of 224, 256 (or 0), 384 or 512 bits, in hex; NULL for another size." => sha2;
    "aes_encrypt", "aes_encrypt(data, key)", "AES in ECB mode with PKCS #5 padding; NULL unless the key has 16, 24 or 32 bytes."
        => |call| aes(call, true);
    "aes_decrypt", "aes_decrypt(data, key)", "The inverse of `aes_encrypt`; NULL for a wrong key." => |call| aes(call, false);
    "base64", "base64(data)", "The bytes in Base64."
        => |call| data(call, 1)?.text(|row, out| STANDARD.encode_string(row.binary(0), out));
    "unbase64", "unbase64(text)", "The bytes that Base64 text stands for. Other characters are skipped."
        => |call| call.takes(&[Type::String])?.bytes(Type::Binary, |row, out| unbase64(row.text(0), out));
    "hex", "hex(x)", "An integer, or the bytes of a string or binary, in upper-case hex." => hex;
    "unhex", "unhex(text)", "The bytes that hex text stands for." => |call| {
        call.takes(&[Type::String])?.bytes(Type::Binary, |row, out| {
            for pair in row.text(0).as_bytes().rchunks(2).rev() {
                let digit = |byte: &u8| char::from(*byte).to_digit(16);
                out.push(pair.iter().try_fold(0, |high, byte| Some(high * 16 + digit(byte)?))? as u8);
            }
            Some(())
        })
    };
    "encode", "encode(text, charset)", "The text's bytes in a character set such as `UTF-16` or `ISO-8859-1`." => |call| {
        let call = call.takes(&[Type::String, Type::String])?;
        let charset = call.compile(1, Charset::named)?;
        call.bytes(Type::Binary, move |row, out| charset.with(row, |charset| charset.encode(row.text(0), out).map(Some)))
    };
    "decode", "decode(binary, charset)", "The text that the bytes stand for in a character set." => |call| {
        let call = call.takes(&[Type::Binary, Type::String])?;
        let charset = call.compile(1, Charset::named)?;
        call.text(move |row, out| charset.with(row, |charset| charset.decode(row.binary(0), out).map(Some)))
    };
});

pub fn hash(keys: Vec<Typed>, version: HashVersion, buckets: Option<u32>) -> Typed {
    let types: Vec<_> = keys.iter().map(|key| key.ty.clone()).collect();
    let body = move |batch: &Batch| -> Result<ArrayRef> {
        let hashes = hive_hash(&batch.arrays()?, &types, version)?;
        Ok(Arc::new(match buckets {
            Some(count) => {
                hashes.unary::<_, Int32Type>(|hash| (hash & i32::MAX) % count.cast_signed().max(1))
            }
            None => hashes,
        }))
    };
    let hash = if version == HashVersion::V1 { "hash" } else { "murmur_hash" };
    let name = buckets.map_or(hash.to_owned(), |count| format!("{hash}_mod_{count}"));
    Kernel::new(name, Type::Int, Arc::new(body)).made_by(Maker::Hash(version, buckets)).call(keys)
}

/// The number, from 0, of the bucket or reducer that `keys` fall in.
pub fn bucket(keys: Vec<Typed>, version: HashVersion, count: u32) -> Typed {
    hash(keys, version, Some(count))
}

/// Requires `count` arguments, and makes each one bytes.
fn data(call: Call, count: usize) -> Result<Call> {
    (0..count).try_fold(call.arity(count..=count)?, |call, index| match call.ty(index) {
        Type::Binary => Ok(call),
        _ => call.convert(index, &Type::String)?.convert(index, &Type::Binary),
    })
}

pub fn write_hex(bytes: &[u8], out: &mut Vec<u8>) {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    out.extend(
        bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]).map(|half| DIGITS[usize::from(half)]),
    );
}

fn digest<D: Digest>(call: Call) -> Result<Typed> {
    call.bytes(Type::String, |row, out| write_hex(&D::digest(row.binary(0)), out))
}

fn sha2(call: Call) -> Result<Typed> {
    let call = call.arity(2..=2)?.convert(1, &Type::Int)?;
    if call.literal(1).is_none() {
        return Err(call.not_constant(1, "integer"));
    }
    let bytes = data(call.step(vec![call.arg(0)]), 1)?.or_default(1, call.arg(1));
    match call.literal_integer(1) {
        Some(224) => digest::<sha2::Sha224>(bytes),
        Some(0 | 256) => digest::<sha2::Sha256>(bytes),
        Some(384) => digest::<sha2::Sha384>(bytes),
        Some(512) => digest::<sha2::Sha512>(bytes),
        _ => constant::null(Type::String),
    }
}

const BLOCK: usize = 16;

fn aes(call: Call, encrypts: bool) -> Result<Typed> {
    data(call, 2)?.bytes(Type::Binary, move |row, out| {
        let key = row.binary(1);
        out.extend_from_slice(row.binary(0));
        match key.len() {
            16 => ecb(&aes::Aes128::new_from_slice(key).ok()?, encrypts, out),
            24 => ecb(&aes::Aes192::new_from_slice(key).ok()?, encrypts, out),
            _ => ecb(&aes::Aes256::new_from_slice(key).ok()?, encrypts, out),
        }
    })
}

fn ecb(
    cipher: &(impl BlockCipherEncrypt + BlockCipherDecrypt),
    encrypts: bool,
    data: &mut Vec<u8>,
) -> Option<()> {
    if encrypts {
        let padding = BLOCK - data.len() % BLOCK;
        data.resize(data.len() + padding, padding as u8);
    }
    for block in data.chunks_mut(BLOCK) {
        let block = block.try_into().ok()?;
        if encrypts { cipher.encrypt_block(block) } else { cipher.decrypt_block(block) }
    }
    if !encrypts {
        let padding = *data.last().filter(|last| (1..=BLOCK as u8).contains(last))?;
        let start = data.len() - usize::from(padding);
        return data.drain(start..).all(|byte| byte == padding).then_some(());
    }
    Some(())
}

/// Decodes as Commons Codec does: both alphabets, up to the first `=`, and never an error.
fn unbase64(text: &str, out: &mut Vec<u8>) -> Option<()> {
    if STANDARD_NO_PAD_INDIFFERENT.decode_vec(text, out).is_ok() {
        return Some(());
    }
    out.clear();
    let symbols = text.bytes().take_while(|byte| *byte != b'=').filter_map(|byte| match byte {
        b'-' => Some(b'+'),
        b'_' => Some(b'/'),
        _ => (byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/')).then_some(byte),
    });
    let mut symbols: Vec<u8> = symbols.collect();
    let length = symbols.len() * 3 / 4;
    symbols.resize(symbols.len().next_multiple_of(4), b'A');
    STANDARD.decode_vec(symbols, out).ok()?;
    out.truncate(length);
    Some(())
}

fn hex(call: Call) -> Result<Typed> {
    if call.ty(0).is_integer() {
        return call
            .takes(&[Type::BigInt])?
            .text(|row, out| *out += &format!("{:X}", row.bigint(0)));
    }
    data(call, 1)?.bytes(Type::String, |row, out| {
        write_hex(row.binary(0), out);
        out.make_ascii_uppercase();
    })
}

/// Java's standard character sets differ from the web's of the same names, so they are apart.
enum Charset {
    Utf8,
    /// Characters below this limit, one byte each.
    Narrow(u32),
    Utf16 {
        is_big_endian: bool,
        has_mark: bool,
    },
    Other(&'static encoding_rs::Encoding),
}

impl Charset {
    fn named(name: &str) -> Result<Self> {
        let utf16 = |is_big_endian, has_mark| Self::Utf16 { is_big_endian, has_mark };
        Ok(match name.to_ascii_uppercase().as_str() {
            "UTF-8" | "UTF8" => Self::Utf8,
            "US-ASCII" | "ASCII" => Self::Narrow(0x80),
            "ISO-8859-1" | "LATIN1" => Self::Narrow(0x100),
            "UTF-16" => utf16(true, true),
            "UTF-16BE" => utf16(true, false),
            "UTF-16LE" => utf16(false, false),
            _ => match raw_bytes::encoding_named(name) {
                Some(encoding) => Self::Other(encoding),
                None => bail!(InvalidParameterValue, "there is no character set \"{name}\""),
            },
        })
    }

    fn encode(&self, text: &str, out: &mut Vec<u8>) -> Result<()> {
        let mut fits = true;
        match *self {
            Self::Utf8 => out.extend_from_slice(&raw_bytes::encode(text)),
            Self::Narrow(limit) => {
                fits = text.chars().all(|character| u32::from(character) < limit);
                out.extend(text.chars().map(|character| character as u8));
            }
            Self::Utf16 { is_big_endian, has_mark } => {
                let mark = (has_mark && !text.is_empty()).then_some(0xFEFF);
                let bytes = if is_big_endian { u16::to_be_bytes } else { u16::to_le_bytes };
                out.extend(mark.into_iter().chain(text.encode_utf16()).flat_map(bytes));
            }
            Self::Other(encoding) => {
                let (bytes, _, is_lossy) = encoding.encode(text);
                fits = !is_lossy;
                out.extend_from_slice(&bytes);
            }
        }
        if !fits {
            bail!(
                CharacterNotInRepertoire,
                "the character set given to encode cannot hold \"{text}\""
            );
        }
        Ok(())
    }

    fn decode(&self, bytes: &[u8], out: &mut String) -> Result<()> {
        let is_lossy = match *self {
            Self::Narrow(limit) => {
                out.extend(bytes.iter().map(|byte| char::from(*byte)));
                bytes.iter().any(|byte| u32::from(*byte) >= limit)
            }
            Self::Utf16 { has_mark: true, .. } => {
                let (text, _, is_lossy) = encoding_rs::UTF_16BE.decode(bytes);
                *out += &text;
                is_lossy
            }
            _ => {
                let encoding = match *self {
                    Self::Other(encoding) => encoding,
                    Self::Utf16 { is_big_endian: true, .. } => encoding_rs::UTF_16BE,
                    Self::Utf16 { .. } => encoding_rs::UTF_16LE,
                    _ => encoding_rs::UTF_8,
                };
                let (text, is_lossy) = encoding.decode_without_bom_handling(bytes);
                *out += &text;
                is_lossy
            }
        };
        if is_lossy {
            bail!(
                CharacterNotInRepertoire,
                "the bytes given to decode are not in that character set"
            );
        }
        Ok(())
    }
}
