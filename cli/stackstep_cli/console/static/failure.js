// Why the last workflow failed, and what can be done next.
import { sentence } from "./format.js";
import { lastFailure } from "./live.js";
import { link } from "./route.js";
import { html, useMemo } from "./vendor.js";
import { Ago, Icon } from "./widgets.js";

const CHANGES = ["update", "scale", "heal", "reinstall"];

/** The end of the output of the attempt that failed, and what was kept of silent servers' consoles. */
function lastWords(events, { id, failure }) {
  const own = events.filter((each) => each.execution === id && each.instance === failure?.instance);
  const ofOperation = own.filter((each) => each.operation === failure.operation);
  const failed = ofOperation.findLast((each) => each.type === "task_failed");
  const attempt = ofOperation.filter((each) => !failed || (each.target === failed.target && each.id < failed.id));
  const lines = attempt.slice(attempt.findLastIndex((each) => each.type === "task_started") + 1);
  const textOf = (found, type) =>
    found
      .filter((each) => each.type === type)
      .map((each) => each.message)
      .join("\n");
  const consoles = events.filter(
    (each) => each.execution === id && (!failure?.instance || each.instance === failure.instance),
  );
  return { script: textOf(lines, "log").split("\n").slice(-12).join("\n"), console: textOf(consoles, "evidence") };
}

function Explanation({ live, act, execution }) {
  const { stack, events, executions } = live.data;
  const { failure, workflow } = execution;
  const words = useMemo(() => lastWords(events, execution), [events, execution]);
  const run = (wanted) => () => act({ kind: "run", ...wanted });
  const canRollBack =
    !CHANGES.includes(workflow) && !execution.rolled_back && /^(CREATE|ROLLBACK)_FAILED/.test(stack.stack_status);
  const ending =
    execution.status === "cancelled"
      ? "was cancelled"
      : execution.rolled_back
        ? "failed, and was rolled back"
        : "failed";
  return html`<section class="card notice failed" aria-label="Why it failed">
    <div class="row spread">
      <h2><${Icon} mood="failed" />${sentence(workflow)} ${ending}</h2>
      <span><span class="muted"><${Ago} time=${execution.ended_at} /> · </span>
        <a href=${link(["stacks", stack.stack_name, "executions", execution.id])}>Timeline</a></span>
    </div>
    ${
      failure?.instance &&
      html`<p>The first to fail was <a href=${link(["stacks", stack.stack_name], { instance: failure.instance })}>${failure.instance}</a>
      ${failure.operation && `, in ${failure.operation.split(".").at(-1)}`}.</p>`
    }
    <p class="text">${execution.rolling_back && !execution.rolled_back ? execution.reason : (failure?.reason ?? execution.reason)}</p>
    ${words.script && html`<h3>The script's last lines</h3><pre tabindex="0">${words.script}</pre>`}
    ${words.console && html`<h3>The server's console</h3><pre tabindex="0">${words.console}</pre>`}
    ${
      act &&
      html`<div class="row">
      ${execution === executions.at(-1) && html`<button type="button" class="primary" onClick=${run({ workflow: "retry", title: "Retry" })}>Retry…</button>`}
      ${canRollBack && html`<button type="button" onClick=${run({ workflow: "rollback", title: "Roll back", asks: ["full_rollback"] })}>Roll back…</button>`}
      <button type="button" class="danger" onClick=${() => act({ kind: "remove" })}>Remove…</button>
    </div>`
    }
  </section>`;
}

export function Failure(props) {
  const execution = lastFailure(props.live.data);
  return execution && html`<${Explanation} ...${props} execution=${execution} />`;
}
