// The details of an instance, or the members of a folded box.
import { get, useAnswer } from "./api.js";
import { EarlierEvents, EventList } from "./events.js";
import { matches } from "./format.js";
import { html, useLayoutEffect, useMemo, useRef, useState } from "./vendor.js";
import { Badge, Facts, Loading, Table, Tags } from "./widgets.js";

const URGENCY = ["failed", "waiting", "busy", "idle", "done"];
const BY_NAME = new Intl.Collator("en", { numeric: true });

function Panel({ title, type, route, children }) {
  const panel = useRef();
  const closed = route.linkWith({ instance: "", group: "" });
  useLayoutEffect(() => {
    const opener = document.activeElement;
    panel.current.focus({ preventScroll: true });
    if (panel.current.getBoundingClientRect().top > innerHeight - 120) panel.current.scrollIntoView();
    return () => document.activeElement.closest(".box") || opener.focus({ preventScroll: true });
  }, []);
  return html`<aside class="card panel" ref=${panel} tabindex="-1" aria-label=${`Details of ${title}`}
    onKeyDown=${({ key }) => key === "Escape" && location.assign(closed)}>
    <div><div class="row spread"><h2>${title}</h2><a href=${closed}>Close</a></div><p class="muted">${type}</p></div>
    ${children}
  </aside>`;
}

const Part = ({ title, children }) => html`<section><h3>${title}</h3>${children}</section>`;
const given = (values) => Object.fromEntries(Object.entries(values).filter(([, value]) => value));

export function InstancePanel({ id, live, route, act, status }) {
  const { latest, events, ends } = live.data;
  const known = latest.get(id);
  const load = async () => (await get([...live.path, "instances", id])).instance;
  const own = useMemo(() => events.filter((each) => each.instance === id || each.target === id), [events]);
  const retagged = own.findLast((each) => each.type === "tags");
  const { value: whole, error } = useAnswer(load, [known.status, known.state, ends, retagged]);
  const isOutput = (each) => ["log", "evidence"].includes(each.type);
  const output = own
    .filter(isOutput)
    .slice(-500)
    .map((each) => each.message)
    .join("\n");
  const shown = whole ?? known;
  const facts = {
    State: shown.state,
    [shown.ec2_id ? "EC2 id" : "Id"]: shown.physical_id,
    Address: shown.address,
    Host: shown.host !== id && shown.host,
  };
  const editTags = () => act({ kind: "tags", title: id, path: ["servers", shown.uuid, "tags"] });
  return html`<${Panel} title=${id} type=${known.type} route=${route}>
    <div class="row"><${Badge} ...${status} /><${Tags} tags=${shown.tags} />
      ${act && html`<button type="button" class="small" onClick=${editTags}>Edit tags…</button>`}</div>
    ${status.mood === "failed" && html`<p class="problem">${known.reason}</p>`}
    <${Facts} values=${given(facts)} />
    ${
      whole
        ? html`<${Part} title="Properties"><${Facts} values=${{ ...whole.properties, ...whole.property_errors }} /><//>
          <${Part} title="Attributes"><${Facts} values=${whole.runtime_properties} /><//>`
        : html`<${Loading} error=${error} />`
    }
    ${output && html`<${Part} title="Output"><pre tabindex="0">${output}</pre><//>`}
    <${Part} title="Events"><${EventList} events=${own.filter((each) => !isOutput(each) && each.type !== "state")} isBrief /><${EarlierEvents} live=${live} /><//>
  <//>`;
}

export function MembersPanel({ box, route, statusOf, unfold }) {
  const [typed, setTyped] = useState("");
  const members = box.members.filter((id) => matches(typed, id)).map((id) => ({ id, ...statusOf(id) }));
  const rows = members
    .sort((a, b) => URGENCY.indexOf(a.mood) - URGENCY.indexOf(b.mood) || BY_NAME.compare(a.id, b.id))
    .map(({ id, ...status }) => [
      html`<a href=${route.linkWith({ instance: id })}>${id}</a>`,
      html`<${Badge} ...${status} />`,
    ]);
  return html`<${Panel} title=${box.title} type=${box.type} route=${route}>
    <div class="row">
      <input type="search" aria-label="Search members" placeholder="Search members" onInput=${({ target }) => setTyped(target.value)} />
      ${unfold && html`<a href=${unfold}>Unfold in the graph</a>`}
    </div>
    <${Table} columns=${["Instance", "Status"]} rows=${rows} />
  <//>`;
}
