# Text that roff prints as it is, so that commands can be copied from the page.
function roff(text,    result, i, c) {
    for (i = 1; i <= length(text); i++) {
        c = substr(text, i, 1)
        result = result (c == "\\" ? "\\e" : c == "-" ? "\\-" : c == "'" ? "\\(aq" : \
                         c == "`" ? "\\(ga" : c == "\"" ? "\\(dq" : c)
    }
    return (result ~ /^\./ ? "\\&" : "") result
}

# Opens or closes a block of lines that are not filled.
function verbatim(on) {
    if (on != is_verbatim)
        print on ? ".EX" : ".EE"
    is_verbatim = on
}
