// Requests to the console's own server, which signs them and passes them on.
import { useEffect, useState } from "./vendor.js";

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }

  /** Whether the target did not answer, as opposed to refusing. */
  get isOutage() {
    return this.status >= 500 || this.status === 429;
  }
}

export async function post(route, body) {
  const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const reply = await fetch(route, request).catch(() => {
    throw new ApiError("The console's server does not answer. If `stackstep ui` has ended, start it again.", 503);
  });
  const answer = await reply.json();
  if (!reply.ok) throw new ApiError(answer.message, reply.status);
  return answer;
}

export const get = (path, query = {}) => post("api", { method: "GET", path, query });
export const send = (method, path, body) => post("api", { method, path, body });

export async function getAll(path) {
  let items = [];
  for (let marker = ""; marker !== null; ) {
    const page = await get(path, { marker });
    items = items.concat(page[path.at(-1)]);
    marker = page.next_marker;
  }
  return items;
}

/**
 * Calls `step` again and again. It gives the seconds to wait, or nothing to wait until it is woken.
 * A hidden page asks for nothing, since each request is billed.
 */
export function keepAsking(step, onError) {
  let timer;
  let failures = 0;
  let isAsking = false;
  let isWanted = false;
  let isStopped = false;

  async function wake() {
    clearTimeout(timer);
    isWanted = true;
    if (isAsking || isStopped || document.hidden) return;
    [isAsking, isWanted] = [true, false];
    let seconds;
    try {
      seconds = await step();
      failures = 0;
      if (!isStopped) onError(null);
    } catch (error) {
      seconds = error.isOutage ? Math.min(10, ++failures) : 15;
      if (!isStopped) onError(error);
    }
    isAsking = false;
    if (isWanted || seconds !== undefined) timer = setTimeout(wake, isWanted ? 0 : seconds * 1000);
  }

  const onVisible = () => isWanted && wake();
  document.addEventListener("visibilitychange", onVisible);
  wake();
  return {
    wake,
    stop() {
      isStopped = true;
      document.removeEventListener("visibilitychange", onVisible);
    },
  };
}

/** Gives `{value, error}`. It loads again when a key changes, and after an error. `pause` makes it repeat. */
export function useAnswer(load, keys, pause = () => undefined) {
  const [answer, setAnswer] = useState({});
  useEffect(() => {
    let value;
    const step = async () => {
      value = await load();
      return pause(value);
    };
    return keepAsking(step, (error) => setAnswer((last) => ({ value: value ?? last.value, error }))).stop;
  }, keys);
  return answer;
}
