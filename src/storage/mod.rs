//! Files on this machine, on HDFS and on S3.

mod hadoop;
mod location;
mod secrets;

pub use self::location::Location;
pub use self::secrets::without_secrets;
