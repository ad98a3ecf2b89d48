//! Serde forms of other crates' types, for plans that travel to workers. A field of such a type is
//! marked `#[serde(with = "portable")]`.

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono_tz::Tz;
use datafusion::common::{JoinType, ScalarValue};
use datafusion::error::DataFusionError;
use datafusion_proto::protobuf;
use plan_prost::Message;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::error;
use crate::error::Result;

pub trait Portable: Sized {
    type Form: Serialize + DeserializeOwned;

    fn pack(&self) -> Result<Self::Form>;
    fn unpack(form: Self::Form) -> Result<Self>;
}

pub fn serialize<S: Serializer>(value: &impl Portable, to: S) -> Result<S::Ok, S::Error> {
    value.pack().map_err(ser::Error::custom)?.serialize(to)
}

pub fn deserialize<'de, T: Portable, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
    T::unpack(T::Form::deserialize(from)?).map_err(de::Error::custom)
}

/// One of DataFusion's protocol buffers, as base64.
pub fn pack_message(message: Result<impl Message, protobuf::ToProtoError>) -> Result<String> {
    Ok(BASE64_STANDARD.encode(message.map_err(DataFusionError::from)?.encode_to_vec()))
}

pub fn unpack_message<M: Message + Default, T>(
    text: &str,
    read: impl FnOnce(&M) -> Result<T, protobuf::FromProtoError>,
) -> Result<T> {
    let message = M::decode(&*bytes_of(text)?)
        .map_err(|_| error!(StatementTooComplex, "an expression is nested too deeply"))?;
    Ok(read(&message).map_err(DataFusionError::from)?)
}

fn bytes_of(text: &str) -> Result<Vec<u8>> {
    BASE64_STANDARD.decode(text).map_err(|cause| error!(ProtocolViolation, "{cause}"))
}

impl Portable for ScalarValue {
    type Form = String;

    fn pack(&self) -> Result<String> {
        pack_message(protobuf::ScalarValue::try_from(self))
    }

    fn unpack(form: String) -> Result<Self> {
        unpack_message(&form, |value: &protobuf::ScalarValue| value.try_into())
    }
}

impl Portable for DataType {
    type Form = String;

    fn pack(&self) -> Result<String> {
        pack_message(protobuf::ArrowType::try_from(self))
    }

    fn unpack(form: String) -> Result<Self> {
        unpack_message(&form, |data_type: &protobuf::ArrowType| data_type.try_into())
    }
}

impl Portable for RecordBatch {
    type Form = String;

    fn pack(&self) -> Result<String> {
        let mut writer = StreamWriter::try_new(Vec::new(), self.schema_ref())?;
        writer.write(self)?;
        Ok(BASE64_STANDARD.encode(writer.into_inner()?))
    }

    fn unpack(form: String) -> Result<Self> {
        let batch = StreamReader::try_new(&*bytes_of(&form)?, None)?.next().transpose()?;
        batch.ok_or_else(|| error!(ProtocolViolation, "a batch is missing"))
    }
}

impl Portable for Tz {
    type Form = String;

    fn pack(&self) -> Result<String> {
        Ok(self.name().to_owned())
    }

    fn unpack(name: String) -> Result<Self> {
        name.parse().map_err(|_| error!(InvalidParameterValue, "unknown time zone \"{name}\""))
    }
}

impl Portable for JoinType {
    type Form = String;

    fn pack(&self) -> Result<String> {
        Ok(self.to_string())
    }

    fn unpack(name: String) -> Result<Self> {
        Ok(name.parse()?)
    }
}

impl Portable for SortOptions {
    type Form = (bool, bool);

    fn pack(&self) -> Result<Self::Form> {
        Ok((self.descending, self.nulls_first))
    }

    fn unpack((descending, nulls_first): Self::Form) -> Result<Self> {
        Ok(Self { descending, nulls_first })
    }
}

impl Portable for String {
    type Form = Self;

    fn pack(&self) -> Result<Self> {
        Ok(self.clone())
    }

    fn unpack(form: Self) -> Result<Self> {
        Ok(form)
    }
}

impl<T: Portable> Portable for Option<T> {
    type Form = Option<T::Form>;

    fn pack(&self) -> Result<Self::Form> {
        self.as_ref().map(T::pack).transpose()
    }

    fn unpack(form: Self::Form) -> Result<Self> {
        form.map(T::unpack).transpose()
    }
}

impl<T: Portable> Portable for Vec<T> {
    type Form = Vec<T::Form>;

    fn pack(&self) -> Result<Self::Form> {
        self.iter().map(T::pack).collect()
    }

    fn unpack(form: Self::Form) -> Result<Self> {
        form.into_iter().map(T::unpack).collect()
    }
}

impl<A: Portable, B: Portable> Portable for (A, B) {
    type Form = (A::Form, B::Form);

    fn pack(&self) -> Result<Self::Form> {
        Ok((self.0.pack()?, self.1.pack()?))
    }

    fn unpack((first, second): Self::Form) -> Result<Self> {
        Ok((A::unpack(first)?, B::unpack(second)?))
    }
}
