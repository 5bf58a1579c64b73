//! Hands a client the OAUTHBEARER tokens that librdkafka does not get by itself.

use jiff::Timestamp;

use super::*;
use crate::kafka::login::tokens::{self, Fetched, Subscription, TokenSource};

/// librdkafka needs some lifetime, but uses it only to time the requests for tokens that we pass over.
const UNKNOWN_LIFETIME: Duration = Duration::from_secs(3600);

/// Returns `None` if the client's settings name no source of ours. The result must be dropped before the client.
pub(super) unsafe fn subscribe(handle: Owned<rd_kafka_t>) -> Option<Subscription> {
    let source = TokenSource::from_setting(&setting(&handle, TokenSource::SETTING)?)?;
    let extensions = setting(&handle, "sasl.oauthbearer.extensions").unwrap_or_default();
    let extensions = tokens::extensions(&extensions).unwrap_or_default();
    let extensions = Vec::from_iter(extensions.into_iter().flat_map(c_string));
    Some(tokens::subscribe(source, Box::new(move |fetched| hand_over(&handle, fetched, &extensions))))
}

fn hand_over(handle: &Owned<rd_kafka_t>, fetched: &Fetched, extensions: &[CString]) {
    let cause = match fetched {
        Ok(token) => {
            let value = c_string(&token.value).unwrap_or_default();
            let expires = token.expires.unwrap_or_else(|| Timestamp::now() + UNKNOWN_LIFETIME).as_millisecond();
            let mut extensions = Vec::from_iter(extensions.iter().map(|it| it.as_ptr()));
            // Its reason may quote the token, and the principal is only for its own log.
            let mut reason = [0; 128];
            #[rustfmt::skip]
            let result = unsafe {
                rd_kafka_oauthbearer_set_token(
                    handle.0, value.as_ptr(), expires, c"onceflow".as_ptr(),
                    extensions.as_mut_ptr(), extensions.len(),
                    reason.as_mut_ptr(), reason.len(),
                )
            };
            if result == rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR {
                return;
            }
            "the latest one has expired"
        }
        Err(cause) => cause,
    };
    unsafe { rd_kafka_oauthbearer_set_token_failure(handle.0, c_string(cause).unwrap_or_default().as_ptr()) };
}

/// Cyrus SASL loads its modules when the first client is made.
#[cfg(feature = "gssapi")]
pub fn has_gssapi_plugin() -> bool {
    unsafe extern "C" {
        fn sasl_global_listmech() -> *const *const c_char;
    }
    let list = unsafe { sasl_global_listmech() };
    let mut names = (0..).map(|at| unsafe { *list.add(at) }).take_while(|name| !name.is_null());
    !list.is_null() && names.any(|name| unsafe { CStr::from_ptr(name) } == c"GSSAPI")
}
