//! The file of accounts. It is read at each login, so a change needs no restart.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rand::distr::{Alphanumeric, SampleString};

use super::{FIRST_USER, User};
use crate::error;
use crate::error::{OnPath, Result};

/// `users.json` in a warehouse's state directory.
#[derive(Clone, Debug)]
pub struct UserStore {
    directory: PathBuf,
}

impl UserStore {
    pub fn new(state_directory: &Path) -> Self {
        Self { directory: state_directory.to_owned() }
    }

    /// Every user by name. The first user is always among them.
    pub fn users(&self) -> Result<BTreeMap<String, User>> {
        let path = self.directory.join("users.json");
        let stored: Vec<User> = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => serde_json::from_slice(&read.on_path("read", &path)?)
                .map_err(|cause| error!(DataCorrupted, "{} is damaged: {cause}", path.display()))?,
        };
        let all = std::iter::once(User::admin(FIRST_USER)).chain(stored);
        Ok(all.map(|user| (user.name.clone(), user)).collect())
    }

    pub fn update(
        &self,
        change: impl FnOnce(&mut BTreeMap<String, User>) -> Result<()>,
    ) -> Result<()> {
        let _lock = self.lock()?;
        let mut users = self.users()?;
        change(&mut users)?;
        let json = serde_json::to_vec_pretty(&users.values().collect::<Vec<_>>())
            .map_err(io::Error::from)?;
        write_private(&self.directory.join("users.json"), &json)
    }

    /// Where [`Self::generated_password`] is kept.
    pub fn password_path(&self) -> PathBuf {
        self.directory.join("password")
    }

    /// The first user's password when nobody has chosen one. It is made at the first call.
    pub fn generated_password(&self) -> Result<String> {
        let (_lock, path) = (self.lock()?, self.password_path());
        if !path.exists() {
            write_private(&path, format!("{}\n", generate_password()).as_bytes())?;
        }
        let password = fs::read_to_string(&path).on_path("read", &path)?.trim_end().to_owned();
        if password.is_empty() {
            return Err(error!(ConfigFileError, "{} is empty", path.display())
                .hint("Remove it to get a new password."));
        }
        Ok(password)
    }

    fn lock(&self) -> Result<File> {
        let path = self.directory.join("users.lock");
        let file = File::options().create(true).append(true).open(&path).on_path("open", &path)?;
        file.lock().on_path("lock", &path)?;
        Ok(file)
    }
}

pub fn generate_password() -> String {
    Alphanumeric.sample_string(&mut rand::rng(), 24)
}

/// Replaces a file at one stroke, with mode 0600.
pub fn write_private(path: &Path, contents: &[u8]) -> Result<()> {
    let directory = path.parent().unwrap_or(path);
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(contents)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(directory)?.sync_all()
    };
    write().on_path("write", path)
}
