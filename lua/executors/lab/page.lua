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
.scroll { overflow-x: auto; margin: 14px 0 } .scroll svg { min-width: 760px }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: 4px 8px; text-align: right; border-bottom: 1px solid var(--rule);
  white-space: nowrap }
th { color: var(--soft); font-weight: 500 } tr > :first-child { text-align: left; padding-left: 0 }
.key::before { content: ""; display: inline-block; width: 10px; height: 10px; margin-right: 6px;
  border-radius: 2px; background: var(--pool) }
.warning { border-left: 3px solid var(--alert); padding-left: 10px }
.columns { display: grid; gap: 14px 10px; margin: 18px 0;
  grid-template-columns: repeat(auto-fit, minmax(250px, 1fr)) }
section { max-width: 420px; display: grid; grid-row: span 5; grid-template-rows: subgrid; gap: 0 }
pre { background: var(--panel); padding: 10px 14px; margin: 0; overflow-x: auto; font-size: 13px }
svg { display: block; width: 100% } text { font-size: 11px; fill: var(--soft) }
.title { fill: var(--ink) } .grid { stroke: var(--rule) }
polygon { fill: var(--pool); opacity: .18 }
polyline { fill: none; stroke: var(--pool); stroke-width: 1.2; stroke-linejoin: round }
.curve { stroke-width: 2 } .curve.again { stroke-dasharray: 6 4 }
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

local function addTable(add, results)
  add('<div class="scroll"><table><tr><th>pool</th>')
  for _, column in ipairs(report.COLUMNS) do add("<th>%s</th>", column[1]) end
  for i, result in ipairs(results) do
    add('</tr><tr><td class="key %s">%s</td>', classOf(i), plain(result.name))
    for _, column in ipairs(report.COLUMNS) do add("<td>%s</td>", column[2](result)) end
  end
  add("</tr></table></div>")
  for _, result in ipairs(results) do
    for _, warning in ipairs(result.warnings) do
      add('<p class="warning"><b>%s:</b> %s</p>', plain(result.name), plain(warning.message))
    end
  end
end

-- One plot for each pool, all on one scale.
local function plotsOf(data, title, key, perSecond)
  local series, most = {}, 0
  for i, result in ipairs(data.pools) do
    local scale = perSecond and #result.timeline / data.duration or 1
    series[i] = {}
    for n, bin in ipairs(result.timeline) do
      series[i][n] = bin[key] * scale
      most = math.max(most, series[i][n])
    end
  end
  for i, values in ipairs(series) do series[i] = plot.steps(title, values, data.duration, most) end
  return series
end

local function addPlots(add, data)
  local workers = plotsOf(data, "Workers", "workers")
  local queues = plotsOf(data, "Queue depth", "queued")
  local rejections = plotsOf(data, "Rejections a second", "rejected", true)
  add('<div class="columns">')
  for i, result in ipairs(data.pools) do
    add('<section class="%s"><h2 class="key">%s</h2><p class="soft">%s</p>%s%s%s</section>',
      classOf(i), plain(result.name), result.name == result.pool and "" or plain(result.pool),
      workers[i], queues[i], rejections[i])
  end
  add('</div><div class="scroll">%s</div>', plot.percentiles(data.pools, classOf))
end

local function addFinding(add, finding)
  add("<p><b>%s</b></p>", plain(report.verdict(finding)))
  if not finding.met then return end
  add('<div class="columns"><pre>%s</pre><pre>%s</pre></div>', escape(finding.lua),
    escape(finding.java))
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
  addTable(add, data.pools)
  addPlots(add, data)
  if data.sweep then addFinding(add, data.sweep) end
  add("</body></html>\n")
  return table.concat(lines, "\n")
end
