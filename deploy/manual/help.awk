# From argp's help to roff. With `command` it writes a subsection, less the `common` options.
BEGIN {
    listed = 0
    is_verbatim = 0
}

/^Usage: |^  or:  / {
    synopsis = synopsis (synopsis ? "\n.br\n" : "") ".B " roff(substr($0, 8))
    next
}

!summary {
    summary = $0
    if (command) {
        print ".SS " roff(name " " command) "\n" synopsis "\n.PP\n" roff(summary)
    } else {
        print ".SH NAME\n" name " \\- " roff(tolower(substr($0, 1, 1)) substr($0, 2, length($0) - 2))
        print ".SH SYNOPSIS\n" synopsis "\n.SH OPTIONS"
    }
    next
}

/^Commands:$/, /^$/ { next }

/^ +(-., )?--[a-z]/ && !is_verbatim {
    match($0, /^ +(-., )?--[a-z_-]+/)
    flag = substr($0, 1, RLENGTH)
    rest = substr($0, RLENGTH + 1)
    listed = 1
    if (command && index(common, flag " "))
        next
    argument = substr(rest, 1, index(rest, " ") - 1)
    sub(/^ +/, "", flag)
    sub(/^[^ ]* +/, "", rest)
    print ".TP\n\\fB" roff(flag) "\\fI" roff(argument) "\\fR\n" roff(rest)
    next
}

/^$/ {
    verbatim(0)
    starts_paragraph = 1
    next
}

{
    if (listed && !command && !described++)
        print ".SH DESCRIPTION"
    else if (starts_paragraph)
        print ".PP"
    starts_paragraph = 0
    verbatim(/^  /)
    print roff($0)
}

END { verbatim(0) }
