//! A folder of credentials whose files are replaced as a person would, or as a kubelet does.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use anyhow::Result;
use sluice_testbed::{Certificate, Launch};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Delivery {
    /// File by file.
    Rename,
    /// Each name is a link through `..data`, which is pointed at a new folder.
    Swap,
}

impl Delivery {
    pub(crate) const BOTH: [Self; 2] = [Self::Rename, Self::Swap];
}

/// The folder `mount` in a gateway's home.
pub(crate) struct Mount {
    folder: PathBuf,
    delivery: Delivery,
}

impl Mount {
    pub(crate) fn new(launch: &Launch, delivery: Delivery) -> Result<Self> {
        println!("{delivery:?}");
        let folder = launch.home().join("mount");
        fs::create_dir(&folder)?;
        Ok(Self { folder, delivery })
    }

    /// Writes `NAME.crt` and `NAME.key`.
    pub(crate) fn put_pair(&self, name: &str, pair: &Certificate) -> Result<()> {
        self.put_all(&[(&format!("{name}.crt"), &pair.pem), (&format!("{name}.key"), &pair.key_pem)])
    }

    pub(crate) fn put(&self, name: &str, contents: &str) -> Result<()> {
        self.put_all(&[(name, contents)])
    }

    fn put_all(&self, files: &[(&str, &str)]) -> Result<()> {
        let draft = self.folder.join("..draft");
        if let Delivery::Rename = self.delivery {
            for (name, contents) in files {
                fs::write(&draft, contents)?;
                fs::rename(&draft, self.folder.join(name))?;
            }
            return Ok(());
        }
        let (data, new) = (self.folder.join("..data"), tempfile::TempDir::with_prefix_in("..", &self.folder)?.keep());
        let old = fs::read_link(&data).ok();
        for file in fs::read_dir(&data).into_iter().flatten() {
            let file = file?;
            fs::copy(file.path(), new.join(file.file_name()))?;
        }
        for (name, contents) in files {
            fs::write(new.join(name), contents)?;
            if !self.folder.join(name).is_symlink() {
                symlink(format!("..data/{name}"), self.folder.join(name))?;
            }
        }
        symlink(new, &draft)?;
        fs::rename(draft, data)?;
        Ok(old.map_or(Ok(()), fs::remove_dir_all)?)
    }
}
