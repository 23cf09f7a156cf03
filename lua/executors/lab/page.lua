-- A report as one HTML page that needs no script and no other file.

local plot = require "executors.lab.plot"
local report = require "executors.lab.report"
local text = require "executors.lab.text"

local STYLE = [[
:root { color-scheme: light dark; --ink: #1c2430; --soft: #5c6775; --rule: #dde2e8; --paper: #fff;
  --panel: #f4f6f8; --alert: #b45309 }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e4e8ee; --soft: #9aa5b3; --rule: #343c47; --paper: #14181e; --panel: #1e242c;
    --alert: #f0a84b } }
body { font: 14px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 1120px; margin: 20px auto; padding: 0 20px; overflow-wrap: anywhere }
h1 { font-size: 22px; margin: 0 } h2 { font-size: 14px; margin: 0 } p { margin: 6px 0 }
.soft { color: var(--soft); margin: 0 0 8px } section .soft { font-size: 12px }
.scroll { overflow-x: auto; margin: 14px 0 } h3 { font-size: 13px; margin: 0 }
body > h2 { font-size: 16px; margin-top: 22px } .legend span { margin-right: 14px }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: 4px 8px; text-align: right; border-bottom: 1px solid var(--rule);
  white-space: nowrap }
th { color: var(--soft); font-weight: 500 } tr > :first-child { text-align: left; padding-left: 0 }
tr > :first-child { white-space: normal; min-width: 130px }
.whole td { font-weight: 600 } .whole td, .part td { border-bottom: 0 }
.whole td { border-top: 1px solid var(--rule) } .part td { padding-top: 0 }
tr.part > :first-child { padding-left: 16px } .part i { color: var(--soft); font-style: normal }
.key::before { content: ""; display: inline-block; width: 10px; height: 10px; margin-right: 6px;
  border-radius: 2px; background: var(--pool) }
.warning { border-left: 3px solid var(--alert); padding-left: 10px }
.columns { display: grid; gap: 14px 10px; margin: 18px 0;
  grid-template-columns: repeat(auto-fit, minmax(250px, 1fr)) }
section { max-width: 420px; display: grid; grid-row: span 6; grid-template-rows: subgrid; gap: 0 }
.curves { grid-template-columns: repeat(auto-fill, minmax(min(320px, 100%), 1fr)); margin-top: 6px }
.columns:has(section) { row-gap: 0 } section { padding-bottom: 14px }
pre { background: var(--panel); padding: 10px 14px; margin: 0; overflow-x: auto; font-size: 13px }
svg { display: block; width: 100% } text { font-size: 11px; fill: var(--soft) }
.title { fill: var(--ink) } .grid { stroke: var(--rule) }
polygon { fill: var(--pool); opacity: .18 }
polyline { fill: none; stroke: var(--pool); stroke-width: 1.2; stroke-linejoin: round }
.curve { stroke-width: 2 } .curve.again { stroke-dasharray: 6 4 }
@media (max-width: 640px) {
  table, tbody { display: block } tr:first-child { display: none }
  tr { display: grid; grid-template-columns: repeat(4, 1fr); padding: 6px 0;
    border-top: 1px solid var(--rule) }
  tr.part { border-top: 0; border-left: 2px solid var(--pool); padding: 2px 0 4px 10px }
  tr td, .whole td, .part td { border: 0; padding: 1px 0; text-align: left; font-weight: 400 }
  tr > td:first-child, tr.part > td:first-child { grid-column: 1 / -1; font-weight: 600;
    padding: 0 }
  td:empty { display: none }
  td[title]::before { content: attr(title); display: block; font-size: 11px; color: var(--soft) } }
.c0 { --pool: #1f7fc4 } .c1 { --pool: #d55e00 } .c2 { --pool: #b765a0 } .c3 { --pool: #009e73 }
.c4 { --pool: #d9a000 } .c5 { --pool: #56b4e9 } .c6 { --pool: #7d6bd6 } .c7 { --pool: #85909c }
]]
local COLOURS = 8
local ENTITIES = { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;", ['"'] = "&quot;" }

local function escape(value) return (value:gsub('[&<>"]', ENTITIES)) end
local function plain(value) return escape(text.printable(value)) end

local function classOf(index)
  return "c" .. (index - 1) % COLOURS .. (index > COLOURS and " again" or "")
end

local function addTable(add, data)
  local rows, headings = report.rows(data.pools)
  add('<div class="scroll"><table><tr><th>pool</th><th>%s</th></tr>',
    table.concat(headings, "</th><th>"))
  for i, row in ipairs(rows) do
    local hasParts = not row.part and rows[i + 1] and rows[i + 1].part
    add('<tr class="%s %s"><td%s>%s%s</td>', classOf(row.index),
      row.part and "part" or hasParts and "whole" or "", row.part and "" or ' class="key"',
      row.part and "<i>" .. row.part .. "</i> " or "", plain(row.result.name))
    for n, cell in ipairs(row.cells) do add('<td title="%s">%s</td>', headings[n], cell) end
    add("</tr>")
  end
  add("</table></div>")
  if data.note then add("<p>%s</p>", plain(data.note)) end
  for _, remark in ipairs(report.remarks(data.pools)) do
    local whose = remark.name
      and plain(remark.name) .. (remark.label == "missed" and " misses" or "")
    add('<p class="warning">%s%s</p>', whose and "<b>" .. whose .. ":</b> " or "",
      plain(remark.message))
  end
end

-- A function that gives the plot of each of the results, all on one scale.
local function plotter(results, title, key, perSecond)
  local series, durations, most = {}, {}, 0
  for _, result in ipairs(results) do
    local timeline, values = result.timeline, {}
    local width = timeline[2].time
    for n, bin in ipairs(timeline) do
      values[n] = bin[key] / (perSecond and width or 1)
      most = math.max(most, values[n])
    end
    series[result], durations[result] = values, width * #timeline
  end
  return function(result) return plot.steps(title, series[result], durations[result], most) end
end

local function plottersOf(data)
  local results, retries = {}, false
  for _, result in ipairs(data.pools) do
    table.move(result.pools or { result }, 1, #(result.pools or { result }), #results + 1, results)
    retries = retries or result.attempts > result.submitted
  end
  return {
    plotter(results, "Workers", "workers"), plotter(results, "Queue depth", "queued"),
    plotter(results, "Rejections a second", "rejected", true),
    retries and plotter(results, "Submissions a second, with retries", "attempts", true) or nil,
  }
end

local function addSection(add, plotters, result, index, heading)
  add('<section class="%s">%s<p class="soft">%s</p>', classOf(index),
    heading:format(plain(result.name)),
    result.name == result.pool and "" or plain(result.pool))
  for _, draw in ipairs(plotters) do add("%s", draw(result)) end
  add("</section>")
end

-- A program's pools stand side by side under its name; else the scenario's pools do.
local function addTimelines(add, data)
  local plotters = plottersOf(data)
  if not data.pools[1].pools then add('<div class="columns">') end
  for index, result in ipairs(data.pools) do
    if result.pools then
      add('<h2 class="key %s">%s</h2><p class="soft">%s</p><div class="columns">', classOf(index),
        plain(result.name), result.name == result.pool and "" or plain(result.pool))
      for _, part in ipairs(result.pools) do
        addSection(add, plotters, part, index, "<h3>%s</h3>")
      end
      add("</div>")
    else
      addSection(add, plotters, result, index, '<h2 class="key">%s</h2>')
    end
  end
  if not data.pools[1].pools then add("</div>") end
end

-- One plot for all tasks, and one for each class, with a curve for each pool.
local function addCurves(add, data)
  local groups, scale = { data.pools }, table.move(data.pools, 1, #data.pools, 1, {})
  add('<h2>Latency</h2><p class="legend">')
  for index, result in ipairs(data.pools) do
    add('<span class="key %s">%s</span>', classOf(index), plain(result.name))
    for i, class in ipairs(result.classes or {}) do
      groups[i + 1], scale[#scale + 1] = groups[i + 1] or {}, class
      table.insert(groups[i + 1], class)
    end
  end
  add('</p><div class="columns curves">')
  for i, group in ipairs(groups) do
    add("<div><h3>%s</h3>%s</div>", i == 1 and "All tasks" or plain(group[1].name),
      plot.percentiles(group, classOf, scale))
  end
  add("</div>")
end

local function addFinding(add, finding)
  add("<p><b>%s</b></p>", plain(report.verdict(finding)))
  if not finding.met then return end
  add('<div class="columns"><pre>%s</pre>%s</div>', escape(text.valid(finding.lua)),
    finding.java and "<pre>" .. escape(finding.java) .. "</pre>" or "")
end

---@param data executors.lab.Report
---@return string
return function(data)
  local lines = {}
  local function add(format, ...) lines[#lines + 1] = format:format(...) end
  add('<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">')
  add('<meta name="viewport" content="width=device-width, initial-scale=1">')
  add("<title>%s</title>\n<style>\n%s</style></head><body>", plain(data.name), STYLE)
  add('<h1>%s</h1><p class="soft">%s</p>', plain(data.name), report.subtitle(data))
  addTable(add, data)
  if data.sweep then addFinding(add, data.sweep) end
  addTimelines(add, data)
  addCurves(add, data)
  add("</body></html>\n")
  return table.concat(lines, "\n")
end
