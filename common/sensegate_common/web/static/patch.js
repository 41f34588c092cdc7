// Makes an element equal to a fresh copy by changing only what differs.
// The focus, the selection and open <details> therefore survive a refresh.

export function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (!old.dataset.chart) patchChildren(old, fresh); // charts.js owns a chart's children
}

// Nodes with one key stand for the same thing, so a focused link never turns into another's.
function keyOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  const identity = node.dataset.key ?? node.getAttribute("href") ?? node.cells?.[0]?.textContent ?? node.classList[0];
  return `${node.nodeName} ${identity}`;
}

function patchChildren(parent, fresh) {
  const unused = new Map();
  for (const node of parent.childNodes) {
    const key = keyOf(node);
    if (!unused.has(key)) unused.set(key, []);
    unused.get(key).push(node);
  }
  const wanted = [...fresh.childNodes].map((node) => {
    const old = unused.get(keyOf(node))?.shift();
    if (old) patch(old, node);
    return old ?? node;
  });
  for (const node of [...unused.values()].flat()) node.remove();

  // Moving a node drops its focus and selection, so the others are moved around such a node.
  const inUse = (node) => node.contains(document.activeElement) || node.contains(getSelection().anchorNode);
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next || inUse(node)) {
      while (next && next !== node) {
        const skipped = next;
        next = next.nextSibling;
        skipped.remove(); // it is put back in its turn
      }
      if (next) next = next.nextSibling;
      else parent.append(node);
    } else parent.insertBefore(node, next);
  }
}
