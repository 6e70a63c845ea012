// Describes elements, and brings the document in line with a description. Strings only ever become text nodes.
// Elements are changed in place, so that an update leaves focus, scroll, selection and typed text alone.

const SVG = "http://www.w3.org/2000/svg";
const drawn = new WeakMap();

/** `h("a.name", {href}, "text")`. A child may be an array, or null or false for none. `key` follows one that moves. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const attributes = children[0]?.constructor === Object ? { ...children.shift() } : {};
  attributes.class = [...classes, attributes.class].filter(Boolean).join(" ") || null;
  return new Description(tag, attributes, children);
}

class Description {
  constructor(tag, attributes, children) {
    Object.assign(this, { tag, attributes, children });
  }
}

export function render(parent, children) {
  const before = drawn.get(parent) ?? new Map();
  const after = new Map();
  for (const [key, child] of keyed(children, "")) {
    const node = before.get(key)?.node ?? create(parent, child);
    if (child instanceof Description) {
      setAttributes(node, before.get(key)?.attributes ?? {}, child.attributes);
      render(node, child.children);
    } else if (node.data !== child) node.data = child;
    after.set(key, { node, attributes: child.attributes });
  }
  for (const [key, { node }] of before) if (!after.has(key)) node.remove();
  drawn.set(parent, after);
  arrange(
    parent,
    Array.from(after.values(), ({ node }) => node),
  );
}

function* keyed(children, path) {
  for (const [index, child] of children.entries()) {
    if (Array.isArray(child)) yield* keyed(child, `${path}${index}.`);
    else if (child instanceof Description) yield [`${path}${child.tag}:${child.attributes.key ?? index}`, child];
    else if (child != null && child !== false && child !== "") yield [`${path}${index}`, String(child)];
  }
}

function create(parent, child) {
  if (!(child instanceof Description)) return document.createTextNode("");
  const isDrawing = child.tag === "svg" || parent.namespaceURI === SVG;
  return isDrawing ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
}

function setAttributes(node, before, after) {
  for (const name in { ...before, ...after }) {
    const value = after[name];
    if (name === "key" || value === before[name]) continue;
    if (name.startsWith("on")) node[name] = value;
    else if (name === "style") Object.assign(node.style, value);
    else if (name === "value") setValue(node, value ?? "");
    else if (value == null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
}

/** A field that was typed in ignores its attribute. Setting the text that it has already would end a composition. */
function setValue(field, text) {
  if (field.value !== text) field.value = text;
}

/** Moving an element takes its focus and selection, so its siblings move around one that has either. */
function arrange(parent, nodes) {
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next || (node.parentNode === parent && isInUse(node))) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

const isInUse = (node) => node.contains(document.activeElement) || node.contains(getSelection().anchorNode);
