//! What a mark says in words.

use std::rc::Rc;

use waitaccum_history::{Alteration, Mark};

use crate::death::death_in_full;

/// `decode` turns bytes in an encoding into text.
pub fn mark_detail(mark: &Mark, decode: &dyn Fn(u8, &[u8]) -> Rc<str>) -> Option<String> {
    match (&mark.death, &mark.alteration) {
        (Some(death), _) => Some(death_in_full(death, decode)),
        (_, Some(Alteration { encoding, subject, application, .. })) => {
            let who = match application.as_deref() {
                None => "autovacuum".into(),
                Some([]) => "no application name".into(),
                Some(name) => format!("application {}", decode(*encoding, name)),
            };
            Some(format!("{} ({who})", decode(*encoding, subject)))
        }
        _ => mark.detail.clone(),
    }
}
