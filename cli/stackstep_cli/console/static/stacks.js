// The list of stacks.
import { getAll, useAnswer } from "./api.js";
import { FORMATS, matches, moodOf } from "./format.js";
import { link } from "./route.js";
import { html } from "./vendor.js";
import { Ago, Badge, Command, Filter, Loading, Outage, Problem, Search, Table, Tags } from "./widgets.js";

const MOODS = [
  ["busy", "In progress"],
  ["done", "Complete"],
  ["failed", "Failed"],
  ["idle", "Not running"],
];

function FirstStack({ target }) {
  return html`<section class="card empty">
    <h2>No stacks yet</h2>
    <p class="muted">Make one from a Heat template or a Cloudify blueprint, and it shows up here.</p>
    <${Command} text=${`stackstep up template.yaml -s my-stack${target.flags}`} />
  </section>`;
}

function List({ stacks, route }) {
  const tags = [...new Set([...stacks.flatMap((each) => each.tags), ...route.getAll("tag")])].sort();
  const shown = stacks.filter(
    (each) =>
      matches(route.get("q"), each.stack_name, each.description, ...each.tags) &&
      ["", moodOf(each.stack_status)].includes(route.get("status")) &&
      ["", ...each.tags].includes(route.get("tag")),
  );
  const rows = shown.map((each) => [
    html`<a href=${link(["stacks", each.stack_name])}>${each.stack_name}</a>`,
    html`<${Badge} status=${each.stack_status} />`,
    FORMATS[each.format] ?? each.format,
    html`<div class="row"><${Tags} tags=${each.tags} /></div>`,
    html`<${Ago} time=${each.creation_time} />`,
  ]);
  return html`<section class="card">
    <div class="row">
      <${Search} route=${route} label="Search stacks" />
      <${Filter} route=${route} name="status" label="Status" all="Any status" options=${MOODS} />
      <${Filter} route=${route} name="tag" label="Tag" all="Any tag" options=${tags.map((tag) => [tag, tag])} />
    </div>
    ${
      rows.length
        ? html`<${Table} columns=${["Name", "Status", "Format*", "Tags*", "Created"]} rows=${rows} />`
        : html`<p class="muted">No stack matches. <a href="#/">Show all</a></p>`
    }
  </section>`;
}

export function Stacks({ route, target }) {
  const pause = (stacks) => (!stacks.length || stacks.some((each) => moodOf(each.stack_status) === "busy") ? 4 : 15);
  const { value: stacks, error } = useAnswer(() => getAll(["stacks"]), [], pause);
  return html`<${Outage} error=${error} />
    <main>
      <h1>Stacks</h1>
      ${!error?.isOutage && html`<${Problem} error=${error} />`}
      ${!stacks && !error && html`<${Loading} />`}
      ${stacks && (stacks.length ? html`<${List} stacks=${stacks} route=${route} />` : html`<${FirstStack} target=${target} />`)}
    </main>`;
}
