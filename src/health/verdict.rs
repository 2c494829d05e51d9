//! How well one object runs.

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Healthy,
    /// It may still get there. The text says what is missing.
    Progressing(String),
    /// Its controller has given up.
    Failed(String),
}

impl Verdict {
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Healthy => None,
            Self::Progressing(reason) | Self::Failed(reason) => Some(reason),
        }
    }
}

pub(super) fn unobserved() -> Verdict {
    Verdict::Progressing("its controller has not seen the change yet".into())
}
