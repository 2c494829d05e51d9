//! What the listing of the public API cannot show.

use std::fmt::Display;

use addon_channels::{Action, Engine, Health, Kubeconfig, Outcome, RepairReason, Severity, State};
use serde::Serialize;

// An `async fn` does not say in its signature whether its future is `Send`, so the compiler checks that here.
const _: fn(&Engine) = |engine| {
    fn is_send(_: impl Send) {}
    is_send(Engine::connect(&Kubeconfig::new()));
    is_send(engine.apply(&[], &Default::default()));
    is_send(engine.plan(&[], &Default::default()));
    is_send(engine.diff(&[], &Default::default()));
    is_send(engine.status(&[]));
    is_send(engine.installed());
    is_send(engine.hold(""));
    is_send(engine.unhold(""));
    is_send(engine.rollback("", &Default::default()));
    is_send(engine.remove("", &Default::default()));
    is_send(engine.restart("", &Default::default()));
    is_send(addon_channels::validate(&[]));
    is_send(addon_channels::build(std::path::Path::new("")));
};

#[track_caller]
fn assert_words(values: &[impl Display + Serialize], words: &str) {
    let displayed: Vec<_> = values.iter().map(ToString::to_string).collect();
    assert_eq!(displayed.join(" "), words);
    assert_eq!(serde_json::json!(values), serde_json::json!(displayed));
}

#[test]
fn each_word_is_spelt_as_it_was_on_display_and_in_json() {
    {
        use Outcome::*;
        assert_words(
            &[Current, Due, Updated, Drifted, Held, Skipped, RolledBack, Removed, Restarted, Failed],
            "current due updated drifted held skipped rolled-back removed restarted failed",
        );
    }
    {
        use Action::*;
        assert_words(
            &[Created, Configured, Unchanged, Recreated, Pruned, Skipped, Failed],
            "created configured unchanged recreated pruned skipped failed",
        );
    }
    {
        use RepairReason::*;
        assert_words(
            &[Predecessor, DeadVersion, LastApplied, Dropped, Leftover, StaleDefault, Record, Shared],
            "predecessor dead-version last-applied dropped leftover stale-default record shared",
        );
    }
    {
        use State::*;
        assert_words(&[Current, Due, Held, Skipped, Orphaned, Unknown], "current due held skipped orphaned unknown");
    }
    {
        use Health::*;
        assert_words(&[Healthy, Unknown, Progressing, Unhealthy], "healthy unknown progressing unhealthy");
    }
    assert_words(&[Severity::Error, Severity::Warning], "error warning");
}
