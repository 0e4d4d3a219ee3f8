//! Picks names out of normalised statements and plans. It parses nothing, and is only good for telling whether two
//! texts are about one table.

/// In lower case, without quotes. The parts of a qualified name stay together.
pub fn words_of(text: &str) -> impl Iterator<Item = String> {
    let is_part = |character: char| character.is_alphanumeric() || "_$.\"".contains(character);
    text.split(move |it| !is_part(it))
        .filter(|word| !word.is_empty())
        .map(|word| word.replace('"', "").to_lowercase())
}

/// Without its schema.
pub fn unqualified(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

/// The unqualified names that follow one of `keywords`.
pub fn names_after(text: &str, keywords: &[&str]) -> Vec<String> {
    let words = Vec::from_iter(words_of(text).filter(|word| word != "only"));
    let pairs = words.windows(2).filter(|pair| keywords.contains(&pair[0].as_str()));
    let is_keyword =
        |name: &String| ["select", "set", "skip", "of", "nowait", "lateral"].contains(&name.as_str());
    pairs.map(|pair| unqualified(&pair[1]).to_owned()).filter(|name| !is_keyword(name)).collect()
}

pub fn tables_of_statement(text: &str) -> Vec<String> {
    names_after(text, &["from", "join", "update", "into", "table"])
}

/// Its indexes too.
pub fn relations_of_plan(text: &str) -> Vec<String> {
    names_after(text, &["on", "using"])
}

/// Those in which it leaves dead rows.
pub fn tables_changed(text: &str) -> Vec<String> {
    let text = text.to_lowercase().replace("delete from", "delete").replace("merge into", "delete");
    names_after(
        &text,
        if text.contains("do update") { &["update", "delete", "into"] } else { &["update", "delete"] },
    )
}

pub fn tables_written(text: &str) -> Vec<String> {
    [tables_changed(text), names_after(text, &["into", "copy"])].concat()
}
