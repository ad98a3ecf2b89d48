//! Gives the build a fingerprint of its sources, which the processes of a cluster must share.
//!
//! Plans, hashes and blocks of rows pass between those processes in no stable format, and any change
//! to the library or to a dependency may alter one. The same sources give the same fingerprint on
//! every machine and in every profile.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let mut fingerprint = crc32fast::Hasher::new();
    // A new module is noticed through the file that names it.
    for pattern in ["Cargo.lock", "src/**/[a-z]*.rs"] {
        for path in glob::glob(pattern)? {
            let path = path?;
            // It only calls the library, which a change to it need not rebuild.
            if path.ends_with("src/main.rs") {
                continue;
            }
            println!("cargo::rerun-if-changed={}", path.display());
            fingerprint.update(&std::fs::read(path)?);
        }
    }
    println!("cargo::rustc-env=SKEP_FINGERPRINT={:08x}", fingerprint.finalize());
    Ok(())
}
