//! A post-mortem's chain: each layer between a blocked task and the port, and its state.

use serde::Serialize;

use crate::model::{Finding, Subject};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Postmortem {
    /// The root cause first.
    #[serde(skip)]
    pub findings: Vec<Finding>,
    /// The verdict in a sentence or two, even if nothing was found.
    pub summary: String,
    pub chains: Vec<Chain>,
    /// What could not be looked at, and why.
    pub unseen: Vec<String>,
    /// Finding nothing does not mean that all is well.
    #[serde(skip)]
    pub is_unsure: bool,
}

/// The layers of the mounts that share a connection, an NVMe controller, or nfsd.
#[derive(Clone, Debug, Serialize)]
pub struct Chain {
    pub title: String,
    #[serde(flatten)]
    pub subject: Subject,
    pub links: Vec<Link>,
}

impl Chain {
    pub fn add(&mut self, layer: Layer, health: Health, message: impl Into<String>) {
        self.links.push(Link { layer, health, message: message.into() });
    }

    pub fn is_broken(&self) -> bool {
        self.links.iter().any(|link| link.health == Health::Bad)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Link {
    pub layer: Layer,
    pub health: Health,
    pub message: String,
}

/// From the top down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Layer {
    Tasks,
    Mount,
    Controller,
    Listeners,
    Clients,
    Requests,
    Transport,
    Connection,
    Port,
    Log,
    Probe,
    History,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Ok,
    Bad,
    /// It could not be looked at.
    Unknown,
    /// A fact that is neither good nor bad.
    Note,
}

impl Health {
    pub fn bad_if(is_bad: bool) -> Self {
        if is_bad { Self::Bad } else { Self::Ok }
    }
}

impl std::fmt::Display for Layer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl std::fmt::Display for Health {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
