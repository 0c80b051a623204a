// Builds elements. Text only ever becomes a text node or an attribute's value, so users' text cannot become markup.

/** `name` may carry classes, as in "p.note". Attributes that begin with `on` are listeners. */
function make(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const isDrawing = ["svg", "path", "rect"].includes(tag);
  const element = isDrawing ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (value != null) element.setAttribute(key, value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((each) => each || each === 0);

/** Replaces an element's children. The focus passes to the new one with the same `data-key`, at the same height. */
function fill(element, ...children) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  const top = key && document.activeElement.getBoundingClientRect().top;
  element.replaceChildren(...present(children));
  if (!key) return;
  const heir = [...element.querySelectorAll("[data-key]")].find((each) => each.dataset.key === key);
  (heir ?? element.closest("section")?.querySelector("h2"))?.focus({ preventScroll: true });
  if (heir) scrollBy(0, heir.getBoundingClientRect().top - top);
}

const tip = document.getElementById("tip");

function showTip(lines, x, y) {
  tip.textContent = present(lines).join("\n");
  tip.hidden = false;
  tip.style.left = 0;
  const { width, height } = tip.getBoundingClientRect();
  tip.style.left = `${Math.max(4, Math.min(x + 12, document.documentElement.clientWidth - width - 4))}px`;
  tip.style.top = `${y > height + 16 ? y - height - 12 : y + 20}px`;
}

function hideTip() {
  tip.hidden = true;
}

/**
 * Lets the pointer and the keys visit a chart's `count` items. `at` gives the item under a pointer event, `show` marks
 * an item (none for -1) and returns its element, `tell` gives its lines of text, and `choose` acts on it.
 */
function explorable(element, { title, count, at, show, tell, choose, across = 1 }) {
  let current = -1;
  const visit = (index, event) => {
    current = index;
    const box = show(index)?.getBoundingClientRect();
    if (box) showTip(tell(index), event?.clientX ?? box.x + box.width / 2, event?.clientY ?? box.y);
    else hideTip();
  };
  const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across, Home: -count, End: count };
  Object.assign(element, {
    tabIndex: 0,
    role: "application",
    ariaLabel: `${title}. The arrow keys read its values${choose ? ", and Enter chooses one" : ""}.`,
    onpointermove: (event) => event.pointerType === "touch" || visit(at(event), event),
    onpointerleave: (event) => event.pointerType === "touch" || visit(-1),
    onblur: () => visit(-1),
    onclick(event) {
      // A finger cannot hover, so its first tap only reads the value.
      const index = at(event);
      if (choose && index >= 0 && (event.pointerType !== "touch" || index === current)) choose(index);
      else visit(index, event);
    },
    onkeydown(event) {
      if (event.key in steps)
        visit(current < 0 && event.key !== "End" ? 0 : Math.max(0, Math.min(count - 1, current + steps[event.key])));
      else if (event.key === "Enter" && current >= 0) choose?.(current);
      else if (event.key === "Escape") visit(-1);
      else return;
      event.preventDefault();
    },
  });
  element.dataset.key = title;
  return element;
}

/** For `explorable`, where each item is an element. */
function itemsOf(elements) {
  return {
    count: elements.length,
    at: (event) => elements.indexOf(event.target),
    show(index) {
      elements.forEach((each, own) => each.classList.toggle("current", own === index));
      return elements[index];
    },
  };
}
