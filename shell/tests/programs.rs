//! `read_only` and `concurrency_safe` follow the program and its arguments.

#[path = "programs/examples.rs"]
mod examples;

use std::collections::BTreeSet;

use egressjail_shell::{parse, programs::declare};
use examples::{TABLE, examples, names_of};

fn declared(text: &str) -> (bool, bool) {
    let declared = declare(&parse(text));
    (declared.read_only, declared.concurrency_safe)
}

/// One command a line.
#[track_caller]
fn assert_all(expected: (bool, bool), commands: &str) {
    let wrong: Vec<_> = commands.trim().lines().map(str::trim).filter(|c| declared(c) != expected).collect();
    assert!(wrong.is_empty(), "not {expected:?}: {wrong:#?}");
}

#[test]
fn the_examples_are_declared_as_they_behave() {
    let kinds = [("reads", true), ("manual", true), ("writes", false)];
    let wrong = |(kind, reads)| examples(kind).into_iter().filter(move |(_, c)| declared(c).0 != reads);
    assert_eq!(kinds.into_iter().flat_map(wrong).collect::<Vec<_>>(), []);
}

#[test]
fn every_entry_has_an_example_or_is_documented_as_untested() {
    let shown: BTreeSet<_> =
        ["reads", "manual"].into_iter().flat_map(examples).map(|(name, _)| name).collect();
    let entries =
        TABLE.lines().filter(|line| !line.starts_with([' ', '#'])).filter_map(|l| l.split_once(": "));
    let mut seen = BTreeSet::new();
    for (path, terms) in entries {
        for name in names_of(path) {
            assert!(terms.starts_with("subcommands") || shown.contains(&name), "{name} has no example");
            assert!(seen.insert(name), "{path} repeats a name");
        }
    }
    let programs = |kind| -> BTreeSet<String> {
        examples(kind).iter().filter_map(|(name, _)| name.split(' ').next().map(String::from)).collect()
    };
    assert!(programs("reads").len() >= 150, "{}", programs("reads").len());
    assert_eq!(Vec::from_iter(programs("manual")), ["docker", "gh", "kubectl"]);
}

#[test]
fn everyday_reading_is_safe() {
    assert_all(
        (true, true),
        r#"git status && git -C src --no-pager log --oneline -5 -- '*.rs' | head
        grep -r x . | sort | head
        cat $files *.rs 2>/dev/null | wc -l 2>&1 >&2
        /usr/bin/ls &>/dev/null
        echo "$(git rev-parse HEAD)" > /dev/stderr
        LC_ALL=C sort -t o -k2 src/*.txt ~/notes
        sort -- "$file" -o
        sort <(ls) < f
        rg -e "$pattern" -g '*.rs' --pre-glob x
        git log "--author=$USER"
        git branch --contains HEAD
        sed -n '/start/,/end/p;s|a|w|g' f
        sed ':a;N;$!ba;s/\n/ /g' f
        awk '$3 > 5 || $2 { print $1 "|" $2 }' f
        find . -type f -name "$name" -print0 | xargs -0 grep -l x
        find . -exec sed -n 1p {} \;
        timeout 5 nice env A=1 bash -lc 'ls | wc'
        [ -f "$f" ] && cat <<< "$f"
        date +%s
        printf '%s\n' "$x"
        kubectl -n web get pods -o json
        cargo --version"#,
    );
}

#[test]
fn the_shells_own_state_is_not_shared() {
    assert_all(
        (true, false),
        r#"cd src && ls
        export COLOUR=1
        x=f; sort $x
        sleep 1 &
        set -e; ls
        while IFS= read -r line; do echo "$line"; done < f"#,
    );
}

#[test]
fn the_unknown_is_neither() {
    assert_all(
        (false, false),
        r#"unknown-tool --version
        ./ls
        /tmp/bin/ls
        /usr/bin/../../tmp/ls
        $X
        l? f
        ls "
        sort $flags f
        sort "$file"
        sort *
        sort {-o,f} f
        sort -k $key f
        x='f -o g'; sort $x
        uniq src/*
        sed "$script" f
        sed -f script f
        awk -f script f
        sh -c "$x"
        sh -c "ls $x"
        eval "ls $x"
        bash script
        echo ls | sh
        find . -exec sh -c 'cat {}' \;
        find . -exec uniq {} +
        xargs -I p sed p f
        PATH=. ls
        env LD_PRELOAD=x.so ls
        export GIT_EXTERNAL_DIFF=x; git diff
        PAGER=x git log
        for PATH in .; do ls; done
        read PATH; ls
        x=f; for i in 1 2; do sort $x f; x=-og; done
        printf -v PATH .; ls
        echo $((PATH=1)); ls
        x='a[$(touch f)]'; echo $((x))
        test -v 'a[$(touch f)]'
        ls() { cat f; }; ls
        alias ls=rm"#,
    );
}

#[test]
fn writing_is_neither() {
    assert_all(
        (false, false),
        r#"ls > f
        ls >> f
        ls >& f
        ls >| f
        ls <> f
        ls > "$f"
        { ls; } > f
        > f
        echo 1< f > /dev/stdout
        cat < /dev/tcp/example.com/80
        echo $(rm f)
        cat <(rm f)
        ls; rm f
        sudo ls
        nohup ls
        sort --random-source -- -o f
        rg --sort -e --pre=x
        sed p f -i
        sed -e p -e 'W f' f
        sed 's/[/]/x/w f' f
        sed 's/a/b/ i;w f' f
        awk '/"/ { print > "f" } /"/' f
        git -c core.pager=x log
        git log --outp=f
        git branch -D x
        git stash
        git remote add a b
        git reflog expire --all
        git config edit
        git config user.name x
        date -s now
        date 01010000
        hostname x
        tar tfI a.tar x
        tar -tf host:a.tar
        go env -w A=b
        npm install
        docker run x
        gh pr merge"#,
    );
}
