// Builds elements, and brings the page into line with them.
// A string only ever becomes a text node or an attribute's value, never markup.

/** Attributes and children that are null, undefined or false are left out. */
export function el(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function fill(element, attributes, children) {
  const isGiven = (value) => value != null && value !== false;
  for (const [name, value] of Object.entries(attributes)) {
    if (isGiven(value)) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter(isGiven));
  return element;
}

/**
 * Gives `parent` these children, but keeps each node that it already has. Replacing them at every
 * refresh would lose the focus, the selected text and the scroll positions.
 *
 * A node with a `data-key` only ever stands for the same thing, so a link under the focus does not
 * turn into another when a row is added above it.
 */
export function patch(parent, wanted) {
  const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const present = Map.groupBy(parent.childNodes, identity);
  const nodes = wanted.map((node) => {
    const old = present.get(identity(node))?.shift();
    return old ? update(old, node) : node;
  });
  for (const unused of [...present.values()].flat()) unused.remove();
  nodes.forEach((node, index) => {
    const there = parent.childNodes[index] ?? null;
    if (there !== node) parent.insertBefore(node, there);
  });
}

function update(old, node) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (old.data !== node.data) old.data = node.data;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    // Whether a <details> is open is the reader's choice.
    if (!node.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const choice = node.value;
  patch(old, [...node.childNodes]);
  if (old.nodeName === "SELECT" && old.value !== choice) old.value = choice;
  return old;
}
