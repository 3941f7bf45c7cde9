//! Runs one case on the real agent and on the model.

use super::{model::Model, node::Node, real::Real, subject::Subject, transcript::Transcript};

pub async fn play(subjects: [Box<dyn Subject>; 2], case: &impl AsyncFn(&mut Node, &mut Node)) -> Transcript {
    let (transcript, [a, b]) = (Transcript::default(), subjects);
    case(&mut Node::new("a", a, &transcript).await, &mut Node::new("b", b, &transcript).await).await;
    transcript
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

/// Runs a case on both. Where they differ, the real agent is right.
pub fn compare(case: impl AsyncFn(&mut Node, &mut Node)) {
    println!("on the real agent");
    let real = block_on(async { play([Box::new(Real::new()), Box::new(Real::new())], &case).await });
    println!("on the model");
    real.assert_same(&block_on(play(Model::pair(), &case)));
}

/// Makes a test of each of a file's cases, and `on_the_model`, which plays them all for `coverage`.
macro_rules! cases {
    ($($case:ident),+ $(,)?) => {
        mod on_both {
            $(#[test]
            fn $case() {
                crate::contract::compare::compare(super::$case);
            })+
        }

        pub async fn on_the_model() -> Vec<crate::contract::transcript::Transcript> {
            vec![$(crate::contract::compare::play(crate::contract::model::Model::pair(), &$case).await),+]
        }
    };
}
pub(super) use cases;
