//! "Did you mean" for a name that does not exist.

use crate::error::Error;

/// Adds the candidate that is nearest to `name` as a hint, if it is near enough to be a slip.
pub(super) fn with_nearest<T: AsRef<str>>(
    error: Error,
    name: &str,
    candidates: impl IntoIterator<Item = T>,
) -> Error {
    let distance = |candidate: &T| {
        let bare = candidate.as_ref().rsplit('.').next().unwrap_or_default();
        strsim::osa_distance(name, &bare.to_lowercase())
    };
    match candidates.into_iter().min_by_key(distance) {
        Some(nearest) if distance(&nearest) <= (name.chars().count() / 2).min(4) => {
            error.hint(format!("Did you mean {}?", nearest.as_ref()))
        }
        _ => error,
    }
}
