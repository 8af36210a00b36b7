//! Packages from any Debian suite, without touching the machine's own apt sources.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::host;

/// A private apt state that knows the given suites.
pub struct Apt {
    state: tempfile::TempDir,
}

impl Apt {
    /// Fetches the package lists of `suites`.
    pub fn new(suites: &[&str]) -> Result<Self> {
        Self::fetch(suites, "")
    }

    /// The same, with the packages of another architecture, by Debian's name for it.
    pub(crate) fn foreign(suites: &[&str], architecture: &str) -> Result<Self> {
        let settings = format!(
            "APT::Architecture \"{architecture}\";\n#clear APT::Architectures;\n\
             APT::Architectures {{ \"{architecture}\"; }};\n"
        );
        Self::fetch(suites, &settings)
    }

    fn fetch(suites: &[&str], settings: &str) -> Result<Self> {
        let apt = Self { state: tempfile::tempdir()? };
        fs::write(apt.state.path().join("apt.conf"), settings)?;
        fs::create_dir_all(apt.state.path().join("lists/partial"))?;
        fs::create_dir_all(apt.state.path().join("parts"))?;
        let lines: Vec<String> = suites.iter().map(|suite| Self::source(suite)).collect();
        fs::write(apt.state.path().join("sources.list"), lines.join("\n") + "\n")?;
        host::run(apt.configure(Command::new("apt-get")).args(["-qq", "update"]))?;
        Ok(apt)
    }

    /// The `sources.list` line of a suite, on the mirror that this machine uses.
    pub fn source(suite: &str) -> String {
        let query = ["indextargets", "--format", "$(REPO_URI)", "Label: Debian"];
        let known = host::read(Command::new("apt-get").args(query)).unwrap_or_default();
        let mirror =
            known.lines().next().unwrap_or("http://deb.debian.org/debian/").trim_end_matches('/');
        let archive = if suite.ends_with("-security") { "-security" } else { "" };
        let keys = "/usr/share/keyrings/debian-archive-keyring.gpg";
        format!("deb [signed-by={keys}] {mirror}{archive} {suite} main")
    }

    /// Points an apt command at this state.
    pub fn configure(&self, mut command: Command) -> Command {
        let state = self.state.path().display();
        command.arg("-c").arg(self.state.path().join("apt.conf"));
        for option in [
            format!("Dir::Etc::sourcelist={state}/sources.list"),
            format!("Dir::Etc::sourceparts={state}/parts"),
            format!("Dir::State::lists={state}/lists"),
            "Dir::Cache::pkgcache=".into(),
            "Dir::Cache::srcpkgcache=".into(),
            "APT::Sandbox::User=root".into(),
            "Acquire::Retries=3".into(),
        ] {
            command.arg("-o").arg(option);
        }
        command
    }

    /// The packages that `package` depends on directly.
    pub fn depends(&self, package: &str) -> Result<Vec<String>> {
        let listed =
            host::read(self.configure(Command::new("apt-cache")).args(["depends", package]))?;
        let names = listed.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
        Ok(names.map(str::to_owned).collect())
    }

    /// Downloads a package into the empty folder `into`, and returns the file.
    pub fn download(&self, package: &str, into: &Path) -> Result<PathBuf> {
        let mut apt = self.configure(Command::new("apt-get"));
        host::run(apt.args(["-qq", "download", package]).current_dir(into))?;
        Ok(fs::read_dir(into)?.next().context("apt downloaded nothing")??.path())
    }

    /// Unpacks packages of `suite` and all that they need into `root`, without installing any.
    pub fn unpack_with_dependencies(
        &self,
        packages: &[&str],
        suite: &str,
        root: &Path,
    ) -> Result<()> {
        let (archives, nothing_installed) = (tempfile::tempdir()?, tempfile::NamedTempFile::new()?);
        fs::create_dir(archives.path().join("partial"))?;
        let mut apt = self.configure(Command::new("apt-get"));
        apt.arg(format!("-oDir::Cache::archives={}", archives.path().display()))
            .arg(format!("-oDir::State::status={}", nothing_installed.path().display()))
            .args(["-oDebug::NoLocking=1", "-qq", "install", "--download-only"])
            .args(["--no-install-recommends", "-t", suite])
            .args(packages);
        host::run(&mut apt)?;
        for file in fs::read_dir(archives.path())? {
            let file = file?.path();
            if file.extension().is_some_and(|kind| kind == "deb") {
                host::run(Command::new("dpkg-deb").arg("--extract").arg(file).arg(root))?;
            }
        }
        Ok(())
    }
}
