//! The .deb, the .rpm and the tarball, which all wrap one staged tree.

mod licences;
mod tree;

use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use lab::host;

pub use self::licences::check as check_licences;
use crate::{cargo, setup, step};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn build() -> Result<()> {
    setup::packages(&[setup::BUILD, &["binutils", "git", "rpm"]].concat())?;
    let (out, scratch) = (host::target().join("dist"), tempfile::tempdir()?);
    let tree = scratch.path().join(format!("rdmatrace-{VERSION}"));
    compile()?;

    step("Packing");
    tree::stage(&host::target().join("release"), &tree)?;
    let _ = fs::remove_dir_all(&out);
    fs::create_dir_all(&out)?;
    tarball(&tree, &out)?;
    rpm(&tree, scratch.path(), &out)?;
    deb(&tree, &out)?;
    let mut sums = Command::new("sh");
    host::run(sums.args(["-c", "sha256sum rdmatrace* | tee SHA256SUMS"]).current_dir(&out))?;

    install_from_git()?;
    eprintln!("The packages are in {}", out.display());
    Ok(())
}

/// Packs the binaries that [`compile`] has built as a .deb in `folder`, and returns its path.
pub fn deb_alone(folder: &Path) -> Result<PathBuf> {
    let (tree, package) = (folder.join("tree"), folder.join("rdmatrace.deb"));
    tree::stage(&host::target().join("release"), &tree)?;
    deb(&tree, &package)?;
    Ok(package)
}

/// Builds the two binaries into `target/release`.
pub fn compile() -> Result<()> {
    step("Building the release binaries");
    const RELEASE: &str = "--locked --release --package rdmatrace";
    host::run(&mut cargo(&format!("build {RELEASE} --bin rdmatrace-verbs")))?;
    // Only the last link is static, so both binaries share the compiled libraries.
    host::run(&mut cargo(&format!(
        "rustc {RELEASE} --bin rdmatrace -- -C target-feature=+crt-static"
    )))?;
    let mut readelf = Command::new("readelf");
    let headers = host::read(readelf.arg("-ld").arg(host::target().join("release/rdmatrace")))?;
    ensure!(!headers.contains("INTERP") && !headers.contains("NEEDED"), "rdmatrace is not static");
    Ok(())
}

fn tarball(tree: &Path, out: &Path) -> Result<()> {
    let mut tar = Command::new("tar");
    tar.args(["--owner=0", "--group=0", "--numeric-owner", "--sort=name", "-czf"])
        .arg(out.join(format!("rdmatrace-{VERSION}-{ARCH}.tar.gz")));
    host::run(tar.arg("-C").args(tree.parent()).args(tree.file_name()))
}

fn rpm(tree: &Path, scratch: &Path, out: &Path) -> Result<()> {
    let mut rpmbuild = Command::new("rpmbuild");
    for definition in [
        format!("agent_version {VERSION}"),
        format!("tree {}", tree.display()),
        format!("_topdir {}/rpm", scratch.display()),
        format!("_dbpath {}/rpm/database", scratch.display()),
        format!("_rpmdir {}", out.display()),
        "_rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm".to_owned(),
        "_buildhost localhost".to_owned(),
    ] {
        rpmbuild.args(["--define", &definition]);
    }
    host::run(rpmbuild.args(["--quiet", "-bb", "packaging/rdmatrace.spec"]))
}

/// Adds `DEBIAN` to the tree, so it comes last.
fn deb(tree: &Path, out: &Path) -> Result<()> {
    let architecture = host::read(Command::new("dpkg").arg("--print-architecture"))?;
    let usage = host::read(Command::new("du").args(["-sk", "--apparent-size"]).arg(tree))?;
    let control = fs::read_to_string("packaging/deb/control")?
        .replace("@VERSION@", VERSION)
        .replace("@ARCHITECTURE@", architecture.trim())
        .replace("@KIB@", usage.split('\t').next().unwrap_or_default());
    host::run(Command::new("cp").args(["-r", "packaging/deb"]).arg(tree.join("DEBIAN")))?;
    fs::write(tree.join("DEBIAN/control"), control)?;
    tree::set_modes(tree)?;
    // Older releases of dpkg cannot read zstd.
    host::run(
        Command::new("dpkg-deb").args(["--root-owner-group", "-Zxz", "--build"]).args([tree, out]),
    )
}

/// Installs as a user of cargo would, into `target/installed`, where a scenario finds the result.
fn install_from_git() -> Result<()> {
    step("Checking `cargo install --git`");
    // A repository of its own holds the files as they are now, committed or not.
    let repository = host::target().join("source.git");
    let _ = fs::remove_dir_all(&repository);
    host::run(Command::new("git").args(["init", "--quiet", "--bare"]).arg(&repository))?;
    for action in ["add --all", "commit --quiet --no-verify --no-gpg-sign --message=Snapshot"] {
        let mut git = Command::new("git");
        git.env("GIT_DIR", &repository).env("GIT_WORK_TREE", host::workspace());
        // With fixed dates the same files make the same commit, which cargo has built already.
        git.envs(
            ["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"].map(|name| (name, "2000-01-01T00:00:00Z")),
        );
        host::run(
            git.args(["-c", "user.name=xtask", "-c", "user.email="]).args(action.split(' ')),
        )?;
    }
    let mut install = cargo("install rdmatrace --locked --force --git");
    install.arg(format!("file://{}", repository.display()));
    install.arg("--target-dir").arg(host::target());
    host::run(install.arg("--root").arg(host::target().join("installed")))
}
