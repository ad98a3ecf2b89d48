//! Facts about the session.

use crate::error::Result;
use crate::functions::call::Call;
use crate::functions::constant;
use crate::functions::registry::family;
use crate::settings::SERVER_VERSION;
use crate::types::Typed;

family!("The session", Scalar {
    "current_database" | "current_schema", "current_database()", "The current database, which PostgreSQL clients see as a schema."
        => |call| fact(&call.context.database, call);
    "current_user" | "logged_in_user" | "session_user", "current_user()", "The user's name." => |call| fact(&call.context.user, call);
    "version", "version()", "The version of the protocol and of skep."
        => |call| fact(&format!("PostgreSQL {SERVER_VERSION} (skep {}, HiveQL 3.1)", env!("CARGO_PKG_VERSION")), call);
    "uuid" | "gen_random_uuid", "uuid()", "A random UUID, as text." => |call| call.arity(0..=0)?.volatile().text(|_, out| {
        let version_4 = rand::random::<u128>() & !(0xf << 76 | 0b11 << 62) | 4 << 76 | 0b10 << 62;
        *out = format!("{version_4:032x}");
        [20, 16, 12, 8].into_iter().for_each(|at| out.insert(at, '-'));
    });
});

fn fact(value: &str, call: Call) -> Result<Typed> {
    call.arity(0..=0).map(|_| constant::text(value))
}
