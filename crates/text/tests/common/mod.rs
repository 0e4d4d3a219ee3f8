use waitaccum_text::{NORMALISED_BYTES, normalise};

pub fn normalised(text: &str, standard_conforming_strings: Option<bool>) -> String {
    let mut buffer = vec![0; 2 * NORMALISED_BYTES];
    String::from_utf8(normalise(text.as_bytes(), standard_conforming_strings, &mut buffer).to_vec()).unwrap()
}

/// Each expected text must also be left as it is.
#[track_caller]
pub fn assert_normalised(standard_conforming_strings: Option<bool>, cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        assert_eq!(normalised(text, standard_conforming_strings), *expected, "{text:.300}");
        assert_eq!(normalised(expected, standard_conforming_strings), *expected);
    }
}
