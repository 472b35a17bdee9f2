// What the running workflow is doing, and what it waits for.
import { send } from "./api.js";
import { counted, duration, moodOf, number, sentence, someOf } from "./format.js";
import { WAITER } from "./live.js";
import { link } from "./route.js";
import { html, useMemo, useState } from "./vendor.js";
import { Command, Icon, Problem, useLimit, useNow } from "./widgets.js";

const CARRIER = /^OS::Heat::(Value|SoftwareConfig|StructuredConfig|CloudConfig|MultipartMime|SoftwareComponent)$/;

/** The instances that are given a handle's URL, directly or through configs and values, and so may call it. */
function sendersTo(handle, waiter, dependants) {
  const reached = new Set(dependants.get(handle));
  const later = new Set(dependants.get(waiter));
  for (const each of reached)
    if (CARRIER.test(each.type)) for (const next of dependants.get(each.id) ?? []) reached.add(next);
  for (const each of later) for (const next of dependants.get(each.id) ?? []) later.add(next);
  const isContainer = (each) => each.relationships.some((to) => to.target.startsWith(`${each.id}/`));
  return [...reached].filter(
    (each) =>
      each.id !== waiter &&
      !later.has(each) &&
      !CARRIER.test(each.type) &&
      !WAITER.test(each.type) &&
      !isContainer(each),
  );
}

function Waiter({ handle, waiter, dependants, now, canAct }) {
  const called = handle.signals.map((each) => `${each.id}${each.status === "SUCCESS" ? "" : " (failure)"}`);
  const senders = useMemo(
    () => sendersTo(handle.handle, waiter.instance, dependants),
    [handle.handle, waiter.instance, dependants],
  );
  const silent = senders.filter((each) => ![each.id, each.node, each.ec2_id].some((name) => called.includes(name)));
  // A sender chooses its own id, so an unknown one may be any of these.
  const isSure = senders.length - silent.length === called.length;
  return html`<li class="column">
    <div class="row spread">
      <span><b>${waiter.instance}</b> waits for signals: ${number(waiter.received)} of ${number(waiter.count)} received</span>
      <span class="muted">${duration(waiter.seconds_left - (now - handle.readAt) / 1000)} left</span>
    </div>
    <p><span class="muted">Called:</span> ${called.length ? someOf(called) : "nobody yet"}</p>
    ${silent.length > 0 && html`<p><span class="muted">${isSure ? "Not called:" : "Not called under their own names:"}</span> ${someOf(silent.map((each) => each.id))}</p>`}
    ${handle.refused > 0 && html`<p class="problem">${counted(handle.refused, "signal")} refused, the last because: ${handle.last_refusal}</p>`}
    ${canAct && html`<p class="muted">To signal by hand:</p><${Command} text=${handle.command} />`}
  </li>`;
}

function Hook({ hook, live, canAct }) {
  const [error, setError] = useState(null);
  const approve = () =>
    send("POST", [...live.path, "resources", hook.instance, "signal"], { unset_hook: hook.hook }).then(
      () => live.refresh("hooks"),
      setError,
    );
  return html`<li class="row spread">
    <span><b>${hook.instance}</b> waits for approval at the hook ${hook.hook}</span>
    ${canAct && html`<button type="button" class="primary" aria-label="Approve ${hook.hook} of ${hook.instance}" onClick=${approve}>Approve</button>`}
    <${Problem} error=${error} />
  </li>`;
}

function dependantsIn(instances) {
  const found = new Map();
  for (const each of instances.values()) {
    for (const { target } of each.relationships) (found.get(target) ?? found.set(target, []).get(target)).push(each);
  }
  return found;
}

/** The waiters that are waiting now, each with its handle. */
export const waitsOf = ({ handles }) =>
  handles.flatMap((handle) => handle.waiters.filter((each) => each.waiting).map((waiter) => ({ handle, waiter })));

function Progress({ live, act, execution }) {
  const { stack, instances, latest, hooks } = live.data;
  const now = useNow(1);
  const dependants = useMemo(() => dependantsIn(instances), [instances]);
  const waits = waitsOf(live.data);
  const items = [
    ...hooks.map(
      (hook) => html`<${Hook} key=${`${hook.instance} ${hook.hook}`} hook=${hook} live=${live} canAct=${!!act} />`,
    ),
    ...waits.map(
      (wait) =>
        html`<${Waiter} key=${wait.waiter.instance} ...${wait} dependants=${dependants} now=${now} canAct=${!!act} />`,
    ),
  ];
  const [limit, more] = useLimit(items.length, 5);
  const waiting = new Set(waits.map((each) => each.waiter.instance));
  const busy = useMemo(
    () => [...latest.values()].filter((each) => moodOf(each.status) === "busy").map((each) => each.id),
    [latest],
  ).filter((id) => !waiting.has(id));
  const doing =
    execution.status === "cancelling"
      ? "is being cancelled"
      : execution.rolling_back
        ? "is rolling back"
        : items.length
          ? "is waiting"
          : "is running";
  const mood = items.length ? "waiting" : "busy";
  return html`<section class="card notice ${mood}" aria-label="What it waits for">
    <div class="row spread">
      <h2><${Icon} mood=${mood} />${sentence(execution.workflow)} ${doing}</h2>
      <div class="row">
        <span class="muted">${duration((now - Date.parse(execution.started_at)) / 1000)} so far ·</span>
        <a href=${link(["stacks", stack.stack_name, "executions", execution.id])}>Timeline</a>
        ${act && html`<button type="button" onClick=${() => act({ kind: "cancel", execution })}>Cancel…</button>`}
      </div>
    </div>
    ${execution.failure && html`<p class="problem">${execution.failure.reason}</p>`}
    ${busy.length > 0 && html`<p><span class="muted">In progress:</span> ${someOf(busy)}</p>`}
    ${items.length > 0 && html`<ul>${items.slice(0, limit)}</ul>`}
    ${more}
  </section>`;
}

export function Running(props) {
  const execution = props.live.data.executions.find((each) => !each.ended_at);
  return execution && html`<${Progress} ...${props} execution=${execution} />`;
}
