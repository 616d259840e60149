// The role tree: what each role is promised, uses, lends and borrows.

import { roleColour } from "./colours.js";
import { h } from "./dom.js";
import { badge, bar, card, choices, filterBox, heading, note, pager, prose, share, swatch, table } from "./parts.js";
import { ask, toView } from "./place.js";
import { amount, count, duration, number, part, quantity, ranked, resources, sentence, shortName } from "./words.js";

const ROLES_A_PAGE = 200;
const COLUMNS = [
  "Role", "Use against guarantee", ">Weight", ">Guarantee", ">Limit", ">Uses", ">Of it borrowed",
  ">Lent to others", "Waiting",
];

export const flattened = (roles) => roles.flatMap((role) => [role, ...flattened(role.children)]);

const dealt = new Set();

/** In the order of the tree, so that colours do not depend on which view was opened first. */
export async function dealColours(pool) {
  if (dealt.has(pool)) return;
  const roles = flattened((await ask("roles", { pool })).roles);
  for (const role of roles) if (!role.children.length) roleColour(role.role);
  dealt.add(pool);
}

/** The roles whose name has this text, under their ancestors. */
function matching(roles, text) {
  return roles.flatMap((role) => {
    const children = matching(role.children, text);
    return children.length || role.role.toLowerCase().includes(text) ? [{ ...role, children }] : [];
  });
}

export async function rolesView({ place, pool, at }) {
  const tree = await ask("roles", { pool, at });
  const all = flattened(tree.roles);
  const quotas = all.flatMap((role) => [...Object.keys(role.guarantee), ...Object.keys(role.limit)]);
  const names = ranked([...Object.keys(tree.capacity), ...quotas]);
  const usual = names.find((name) => quotas.includes(name)) ?? names[0] ?? "cpu";
  const resource = names.includes(place.resource) ? place.resource : usual;
  const roles = flattened(matching(tree.roles, (place.q ?? "").toLowerCase()));
  const offset = Number(place.offset) || 0;
  const scale = all.reduce(
    (most, role) => Math.max(most, part(role.used, resource), part(role.guarantee, resource)),
    0,
  );
  const rows = roles.slice(offset, offset + ROLES_A_PAGE).map((role) => row(role, resource, scale * 1.1, tree));
  const columns = tree.half_life_ms ? [...COLUMNS, ">Remembered use"] : COLUMNS;
  const ended = Object.entries(tree.remembered).map(([role, used]) => `${role} (${roughly(resource, part(used, resource))})`);
  const capacity = amount(resource, part(tree.capacity, resource));
  return {
    title: "Roles",
    body: [
      heading(
        null,
        "Roles",
        h("span.count", null, number(all.length)),
        filterBox("Filter by name"),
        choices("Resource", "resource", resource, names.map((name) => [name, shortName(name)])),
      ),
      h("div", null, tree.warnings.map((warning) => h("p.notice", null, prose(sentence(warning))))),
      card(
        [resource, h("small", null, `${capacity} on nodes that are not drained`)],
        key(),
        rows.length ? table(columns, rows) : note(all.length ? "No role matches." : "No role is set or in use."),
        pager(roles.length, ROLES_A_PAGE),
        note("A role's figures include its children's. What it has borrowed can be revoked."),
        tree.half_life_ms > 0 && note(`Remembered use is the mean of late, halved every ${duration(tree.half_life_ms)}. The fair order adds it to present use.`),
        ended.length > 0 && note(`Remembered of roles that have no claims now: ${ended.join(", ")}.`),
      ),
    ],
  };
}

function row(role, resource, scale, tree) {
  const of = (field) => part(role[field], resource);
  const isSet = (field) => Object.hasOwn(role[field], resource);
  const said = (field) => (isSet(field) ? quantity(resource, of(field)) : h("span.note", null, "–"));
  const mark = (field) =>
    isSet(field) && of(field) <= scale && h(`b.${field}`, { style: `left:${share(of(field), scale)}` });
  const path = role.role.split("/");
  const name = h(
    path.length > 1 ? "a.role.child" : "a.role",
    {
      href: toView("role", { name: role.role }),
      title: role.role,
      style: `--depth:${path.length - 1}`,
    },
    swatch(role.children.length ? "var(--taken)" : roleColour(role.role)),
    path.at(-1),
  );
  const parts = [["firm", of("used") - of("borrowed")], ["lent", of("borrowed")], ["lends", of("lent")]];
  const asked = of("waiting") ? quantity(resource, of("waiting")) : resources(role.waiting);
  const waits = count(role.waiting_claims, "claim") + (asked && `, for ${asked}`);
  return [
    [name, tree.unmeetable.includes(role.role) && [" ", badge("rejected", "guarantee cannot be met")]],
    bar(scale, parts, mark("guarantee"), mark("limit")),
    number(role.weight),
    ...["guarantee", "limit", "used", "borrowed"].map(said),
    of("lent") ? roughly(resource, of("lent")) : said("lent"),
    role.waiting_claims ? h("a", { href: toView("waiting", { role: role.role }) }, waits) : said("waiting"),
    ...(tree.half_life_ms ? [of("remembered") ? roughly(resource, of("remembered")) : said("remembered")] : []),
  ];
}

/** For amounts that are shared out or averaged, and so seldom whole. */
export function roughly(resource, value) {
  if (value < 1) return `less than ${quantity(resource, 1)}`;
  return `${Number.isInteger(value) ? "" : "about "}${quantity(resource, Math.round(value))}`;
}

function key() {
  const keys = [
    [swatch("var(--firm)"), "firm use"],
    [swatch("var(--lent)"), "borrowed"],
    [h("i.swatch.lends"), "guarantee lent to others"],
    [h("b.guarantee"), "guarantee"],
    [h("b.limit"), "limit"],
  ];
  return h("div.legend", null, keys.map((each) => h("span", null, each)));
}
