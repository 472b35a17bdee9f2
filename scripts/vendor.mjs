// Bundles the console's libraries into one file, with their licences. It is committed, so installing needs no Node.js.
// With --check it writes nothing, and fails if the committed file differs.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { buildSync } from "esbuild";

const BUNDLE = "cli/stackstep_cli/console/static/vendor.js";
const PACKAGES = ["preact", "htm", "@dagrejs/dagre", "@dagrejs/graphlib"];
const EXPORTS = `
  export { render } from "preact";
  export { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
  export { html } from "htm/preact";
  export * as dagre from "@dagrejs/dagre";
`;

function notice(name) {
  const folder = `node_modules/${name}`;
  const { version } = JSON.parse(readFileSync(`${folder}/package.json`, "utf8"));
  const licence = readdirSync(folder).find((file) => /^licen[cs]e/i.test(file));
  return `/*! ${name} ${version}\n\n${readFileSync(`${folder}/${licence}`, "utf8").trim()}\n*/\n`;
}

const options = { bundle: true, minify: true, format: "esm", legalComments: "none", write: false };
const [{ text }] = buildSync({ stdin: { contents: EXPORTS, resolveDir: "." }, ...options }).outputFiles;
const bundle = `// Others' libraries, written here by \`make vendor\`. Do not edit.\n${PACKAGES.map(notice).join("")}${text}`;
if (!process.argv.includes("--check")) writeFileSync(BUNDLE, bundle);
else if (readFileSync(BUNDLE, "utf8") !== bundle) throw new Error(`${BUNDLE} is out of date. Run: make vendor`);
