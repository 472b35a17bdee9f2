// A stack's events, as they come.
import { clock, counted, matches, sentence } from "./format.js";
import { link } from "./route.js";
import { html, useEffect, useMemo } from "./vendor.js";
import { Badge, Filter, Search, useLimit } from "./widgets.js";

const isProblem = (each) => /warning|error|drift|_failed$/.test(each.type) || each.status?.endsWith("_FAILED");
const KINDS = new Map([
  ["problems", ["Problems", isProblem]],
  ["statuses", ["Statuses", (each) => each.status && each.type !== "signal"]],
  ["output", ["Script output", (each) => ["log", "evidence"].includes(each.type)]],
  ["signals", ["Signals and hooks", (each) => each.type === "hook" || each.status?.startsWith("SIGNAL_")]],
]);

function Message({ event }) {
  const { type, status, message, target } = event;
  if (["log", "evidence"].includes(type)) return html`<code class="text">${message}</code>`;
  const hasStatus = status && (type === "resource" || type === "signal" || !event.instance);
  const badge = hasStatus
    ? html`<${Badge} status=${status} />`
    : isProblem(event) && html`<${Badge} status=${type} mood=${/warning|drift/.test(type) ? "warning" : "failed"} />`;
  return html`<span class="text">${badge}${message === "state changed" ? "" : message}${target && ` → ${target}`}</span>`;
}

export function EventList({ events, stackName, isBrief }) {
  const [limit, more] = useLimit(events.length, 300, "Show earlier");
  if (!events.length) return html`<p class="muted">No events.</p>`;
  const subject = ({ instance }) =>
    instance ? html`<a href=${link(["stacks", stackName], { instance })}>${instance}</a>` : html`<b>${stackName}</b>`;
  const lines = events.slice(-limit).map(
    (each) => html`<li key=${each.id}>
    <time datetime=${each.time} title=${each.time}>${clock(each.time)}</time>${!isBrief && subject(each)}<${Message} event=${each} />
  </li>`,
  );
  return html`<div class="log ${isBrief ? "brief" : ""}" tabindex="0" role="group" aria-label="Events"><ul>${lines}</ul>${more}</div>`;
}

export function EarlierEvents({ live }) {
  const [first] = live.data.executions;
  if (!first || live.has(first) || live.data.stack.deletion_time) return null;
  return html`<div><button type="button" class="small" onClick=${() => live.loadAllEvents()}>Load earlier executions' events</button></div>`;
}

/** Makes sure that an execution's events are loaded. */
export function useEventsOf(live, execution) {
  useEffect(() => {
    if (execution && !live.has(execution)) live.loadAllEvents();
  }, [execution?.id]);
}

export function Events({ live, route }) {
  const { events, executions, stack } = live.data;
  const [typed, kind, execution] = ["q", "kind", "execution"].map(route.get);
  useEventsOf(
    live,
    executions.find((each) => each.id === execution),
  );
  const shown = useMemo(() => {
    const isWanted = KINDS.get(kind)?.[1] ?? ((each) => each.type !== "state");
    return events.filter(
      (each) =>
        isWanted(each) &&
        ["", each.execution].includes(execution) &&
        matches(typed, each.message, each.instance, each.status),
    );
  }, [events, typed, kind, execution]);
  return html`<section class="card">
    <div class="row">
      <${Search} route=${route} label="Search events" />
      <${Filter} route=${route} name="kind" label="Kind" all="Every kind" options=${[...KINDS].map(([key, [label]]) => [key, label])} />
      <${Filter} route=${route} name="execution" label="Execution" all="Any execution"
        options=${executions.toReversed().map((each) => [each.id, `${sentence(each.workflow)}, ${clock(each.started_at)}`])} />
    </div>
    <${EventList} events=${shown} stackName=${stack.stack_name} />
    <div class="row spread"><p class="muted">${counted(shown.length, "event")}. New ones are added as they come.</p><${EarlierEvents} live=${live} /></div>
  </section>`;
}
