//! Why a reloader did not get its files. With no stream to say it on, it says so in its container's termination
//! message, which is only text.

/// Reloaders of earlier releases write the same words.
pub const CONTROLLER_UNREACHABLE: &str = "cannot reach the controller";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StartFailure {
    ControllerUnreachable,
    Other,
}

impl StartFailure {
    pub fn parse(message: &str) -> Self {
        if message.contains(CONTROLLER_UNREACHABLE) { Self::ControllerUnreachable } else { Self::Other }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unreachable_controller_is_told_from_other_failures() {
        let unreachable = "no files: cannot reach the controller at cmset.test:9444";
        assert_eq!(StartFailure::parse(unreachable), StartFailure::ControllerUnreachable);
        assert_eq!(StartFailure::parse("no space left on device"), StartFailure::Other);
    }
}
