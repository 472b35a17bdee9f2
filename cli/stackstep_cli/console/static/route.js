// Each view has an address after the #: its path, and its choices as a query.
import { useEffect, useState } from "./vendor.js";

export function link(path, query = {}) {
  const given = Object.entries(query).flatMap(([name, value]) =>
    [value]
      .flat()
      .filter(Boolean)
      .map((each) => [name, each]),
  );
  return `#/${path.map(encodeURIComponent).join("/")}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

function current() {
  const [, path, search] = location.hash.match(/^#?([^?]*)(.*)/s);
  const query = new URLSearchParams(search);
  const parts = path.split("/").filter(Boolean).map(decoded);
  const choices = Object.fromEntries([...query.keys()].map((name) => [name, query.getAll(name)]));
  const linkWith = (changes) => link(parts, { ...choices, ...changes });
  return {
    path: parts,
    get: (name) => query.get(name) ?? "",
    getAll: (name) => query.getAll(name),
    linkWith,
    /** Changes choices without adding to the history. */
    choose: (changes) => location.replace(linkWith(changes)),
  };
}

export function useRoute() {
  const [route, setRoute] = useState(current);
  useEffect(() => {
    const follow = () => setRoute(current());
    addEventListener("hashchange", follow);
    follow();
    return () => removeEventListener("hashchange", follow);
  }, []);
  return route;
}
