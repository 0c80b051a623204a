// Draws the page, and draws again the sections that a choice bears on.

function redrawOnChange(names, draw) {
  let drawn;
  view.listeners.push(() => {
    const own = [...view.values].filter(
      ([name]) => name !== "theme" && (!name.includes(".") || names.includes(name.split(".")[0])),
    );
    if (drawn !== (drawn = JSON.stringify(own))) draw();
  });
}

/** A list of notices keeps to the chosen taxi type, and says how many others there are. */
function filterNotices(list, sections) {
  const all = [...list.querySelectorAll("li")];
  const choiceOf = (name) => view.get(`${name}.${sections.find((each) => each.name === name)?.choice}`);
  let drawn = all;
  view.listeners.push(() => {
    const own = all.filter(({ dataset: { pipeline, part } }) => !part || part === (choiceOf(pipeline) ?? part));
    if (own.length === drawn.length && own.every((each, index) => each === drawn[index])) return;
    drawn = own;
    const [first, rest] = [own.slice(0, list.dataset.most), own.slice(list.dataset.most)];
    fill(
      list,
      make("ul.notices", {}, first),
      rest.length > 0 && make("details", {}, make("summary", {}, `${rest.length} more`), make("ul.notices", {}, rest)),
      own.length < all.length && make("p.note", {}, `Not shown: ${all.length - own.length} about other taxi types.`),
    );
  });
}

function sayHowOld() {
  const days = Math.floor((Date.now() - Date.parse(report.madeAt)) / DAY_MILLISECONDS);
  if (days > 0) document.querySelector("time").after(make("span.screen", {}, `, ${counted(days, "day")} ago`));
}

/** Paper cannot unfold a list. */
function unfoldForPrint() {
  let folded = [];
  addEventListener("beforeprint", () => {
    folded = [...document.querySelectorAll("details:not([open])")];
    for (const each of folded) each.open = true;
  });
  addEventListener("afterprint", () => folded.forEach((each) => (each.open = false)));
}

async function start() {
  const { sections } = report;
  const quality = document.getElementById("quality");
  await Promise.all(sections.map(prepare));
  quality.before(...sections.map(({ element }) => element));
  for (const section of sections) redrawOnChange([section.name], () => drawSection(section));
  redrawOnChange(
    sections.map(({ name }) => name),
    () => fill(quality.querySelector(".cards"), paired(qualityCards(sections))),
  );
  for (const list of document.querySelectorAll("[data-most]")) filterNotices(list, sections);
  widthWatcher.observe(quality.querySelector(".long .rows"));
  const controls = document.getElementById("controls");
  controls.append(...dateControls(sections));
  controls.onsubmit = (event) => event.preventDefault();
  const theme = themeButton();
  view.announce();
  document.querySelector("nav").append(...sectionLinks(), theme);
  addEventListener("scroll", () => document.activeElement.role === "application" || hideTip());
  sayHowOld();
  unfoldForPrint();
}

const main = document.querySelector("main");
start()
  .catch((error) => {
    main.prepend(make("p.notice.failed", {}, `This browser cannot draw the page: ${error.message}`));
    throw error;
  })
  .finally(() => (main.ariaBusy = false));
