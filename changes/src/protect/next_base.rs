//! A change of the host's goes to a shadow's copy and then to its base. After a kill between the two, the copy would
//! pass for the jail's edit, and could overwrite what the user has saved since. So the base is written down first.

use std::ffi::OsString;
use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::shadows::Shadow;
use crate::files::version::{self, Digest, Version, Write, below};
use host::store;

const VERSION: u32 = 1;
const FILE: &str = "next-base";

#[derive(Serialize, Deserialize)]
struct NextBase {
    inside: OsString,
    /// The base is due once the copy is this.
    copy: Digest,
    base: Option<Version>,
}

impl Shadow {
    /// Call it before `copy` is written, and [`Self::set_base`] after.
    pub(super) fn announce_base(&self, inside: &Path, copy: Option<&Version>, base: Option<&Version>) {
        let next =
            NextBase { inside: inside.into(), copy: version::digest(inside, copy), base: base.cloned() };
        // A full disk must not keep the host's change from the jail.
        let _ = store::save_packed(&self.folder().join(FILE), VERSION, &next);
    }

    pub(super) fn set_base(&self, inside: &Path, base: Option<&Version>) -> io::Result<()> {
        version::write(&self.base, inside, base, Write::ByRename)?;
        let _ = fs::remove_file(self.folder().join(FILE));
        Ok(())
    }

    /// Writes the base that a kill has kept from following its copy.
    pub(super) fn catch_up_base(&self) -> io::Result<()> {
        let file = self.folder().join(FILE);
        let Ok(Some(NextBase { inside, copy, base })) = store::read_packed(&file, VERSION) else {
            return Ok(());
        };
        let inside = Path::new(&inside);
        let shown = version::read(&below(&self.copy, inside));
        match shown.is_ok_and(|shown| version::digest(inside, shown.as_ref()) == copy) {
            true => self.set_base(inside, base.as_ref()),
            false => fs::remove_file(file),
        }
    }
}
