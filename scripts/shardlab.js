#!/usr/bin/env -S deno run -A
// The tasks in deno.json start Deno through a shebang, which Deno's task shell follows on Windows too.
// A task cannot say `deno run`: the shell would take npm's node_modules/.bin/deno, a binary, for JavaScript.
import "../src/cli/main.ts";
