# From tshard.h to roff: its opening comment is the description, and its declarations follow.
BEGIN { is_verbatim = 0 }

NR == 1 {
    sub(/^\/\* libtshard: /, "")
    sub(/\. .*/, "")
    print ".SH NAME\nlibtshard \\- " roff($0)
    print ".SH SYNOPSIS\n.B #include <tshard.h>\n.PP"
    print "From C99 or C++. Link with\n.BR \\-ltshard .\n.SH DESCRIPTION"
    in_comment = 1
    next
}

/^#(if|endif|include|pragma|define TSHARD_H$)|^extern "C"|^}$/ { next }

/^typedef/ && !declared++ { print ".SH REFERENCE" }

# A comment that starts with a few words and no full stop opens a part of the header.
/^\/\* [A-Z][a-z ]*( \*\/)?$/ && NF <= 6 {
    verbatim(0)
    in_comment = !sub(/ \*\/$/, "")
    print ".SS " substr($0, 4)
    next
}

/^\/\* / {
    verbatim(0)
    print ".PP"
    in_comment = 1
}

in_comment {
    in_comment = !sub(/ \*\/$/, "")
    text = substr($0, 4)
    verbatim(text ~ /^    /)
    print text == "" ? ".PP" : roff(text)
    next
}

/^$/ {
    verbatim(0)
    next
}

{
    if (!is_verbatim)
        print ".PP"
    verbatim(1)
    print "\\fB" roff($0) "\\fR"
}

END { verbatim(0) }
