// The common parts of Markdown, as elements. Nothing is ever parsed as HTML, so markup stays
// text. Images are not loaded: their addresses could carry the conversation to another site.
const FENCE = /^ *(`{3,20}|~{3,20})[^`]*$/;
const HEADING = /^(#{1,6}) +(.*)$/;
const ITEM = /^( *)([-*+]|\d{1,9}[.)]) +/;
const RULE = /^ *(-{3,}|\*{3,}) *$/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[-|: ]+$/;
// Every repetition has a bound, so no text makes this slow.
const INLINE = new RegExp(
  [
    /\\(?<escaped>[\\`*_[\]()#|])/,
    /`(?<code>[^`\n]{1,500})`/,
    /\*\*(?<strong>[^\s*](?:[^*\n]|\*(?!\*)){0,500})\*\*/,
    /(?<![\w*])(?<mark>[*_])(?<em>[^\s*_][^*_\n]{0,500})(?<!\s)\k<mark>(?!\w)/,
    /!?\[(?<label>[^[\]\n]{1,200})\]\((?<href>https?:\/\/[^\s()]{1,2000})\)/,
  ].map((pattern) => pattern.source).join("|"),
  "g",
);
const MAX_DEPTH = 8;

export function element(tag, properties = {}, children = []) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children) made.append(child);
  return made;
}

function inline(text) {
  const nodes = [];
  let end = 0;
  for (const { 0: whole, index, groups } of text.matchAll(INLINE)) {
    const { escaped, code, strong, em, label, href } = groups;
    nodes.push(text.slice(end, index));
    if (escaped) nodes.push(escaped);
    else if (code) nodes.push(element("code", {}, [code]));
    else if (href) nodes.push(element("a", { href, title: href, target: "_blank", rel: "noreferrer" }, [label]));
    else nodes.push(element(strong ? "strong" : "em", {}, inline(strong ?? em)));
    end = index + whole.length;
  }
  return [...nodes, text.slice(end)];
}

function row(line, tag) {
  const cells = line.trim().replace(/^\||\|$/g, "").split(/(?<!\\)\|/);
  return element("tr", {}, cells.map((cell) => element(tag, {}, inline(cell.trim()))));
}

function blocks(lines, depth) {
  if (depth > MAX_DEPTH) return [element("p", {}, [lines.join("\n")])];
  const nodes = [];
  let at = 0;
  const take = (belongs) => {
    const from = at;
    while (at < lines.length && belongs(lines[at])) at++;
    return lines.slice(from, at);
  };
  const opensBlock = (line) => [FENCE, HEADING, ITEM, RULE, /^>/].some((start) => start.test(line));
  const opensTable = () => lines[at].includes("|") && TABLE_RULE.test(lines[at + 1] ?? "");

  function list(isOrdered, start) {
    const items = [];
    for (let item; (item = lines[at]?.match(ITEM)) && /\d/.test(item[2]) === isOrdered; ) {
      const first = lines[at++].slice(item[0].length);
      const rest = take((line) => !line.trim() || line.search(/\S/) > item[1].length);
      const outdented = rest.map((line) => line.slice(Math.min(item[0].length, line.search(/\S|$/))));
      items.push(element("li", {}, blocks([first, ...outdented], depth + 1)));
    }
    return isOrdered ? element("ol", { start }, items) : element("ul", {}, items);
  }

  while (at < lines.length) {
    const line = lines[at];
    let found;
    if (!line.trim()) {
      at++;
    } else if ((found = line.match(FENCE))) {
      at++;
      const code = take((next) => !next.trim().startsWith(found[1])).join("\n");
      at++;
      nodes.push(element("pre", {}, [element("code", {}, [code])]));
    } else if ((found = line.match(HEADING))) {
      at++;
      nodes.push(element(`h${Math.min(found[1].length + 1, 6)}`, {}, inline(found[2])));
    } else if (RULE.test(line)) {
      at++;
      nodes.push(element("hr"));
    } else if ((found = line.match(ITEM))) {
      nodes.push(list(/\d/.test(found[2]), parseInt(found[2])));
    } else if (line.startsWith(">")) {
      const quoted = take((next) => next.startsWith(">")).map((next) => next.replace(/^> ?/, ""));
      nodes.push(element("blockquote", {}, blocks(quoted, depth + 1)));
    } else if (opensTable()) {
      const [head, , ...body] = take((next) => next.includes("|"));
      nodes.push(element("table", {}, [row(head, "th"), ...body.map((one) => row(one, "td"))]));
    } else {
      const text = take((next) => next.trim() && !opensBlock(next) && !opensTable()).join("\n");
      nodes.push(element("p", {}, inline(text)));
    }
  }
  return nodes;
}

export function markdown(text) {
  return element("div", {}, blocks(text.split(/\r?\n/), 0));
}
