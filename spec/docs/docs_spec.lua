-- Runs each block of the README and the docs that is fenced as plain `lua`. What follows a `-->`
-- in it must be among its output. A block that has a `describe` is run by busted.

local expect = require "spec.support.expect"
local process = require "spec.support.process"
local lfs = require "lfs"

local pages = { "README.md" }
for name in lfs.dir("docs") do
  if name:find("%.md$") then pages[#pages + 1] = "docs/" .. name end
end

local function read(path)
  local file <close> = assert(io.open(path))
  return file:read("a")
end

local function hasHeading(path, anchor)
  for heading in read(path):gmatch("#+ ([^\n]+)") do
    if heading:lower():gsub("[^%w %-]", ""):gsub(" ", "-") == anchor then return true end
  end
  return false
end

local TAG_OF_WORD = {
  ['"cjson"'] = "libraries", ["openssl"] = "libraries", ['"socket'] = "libraries",
  ['"luv"'] = "libraries", ["changed its copy"] = "bytecode",
  ["io.popen"] = "posix", ["os.execute"] = "posix", ["seed = seed"] = "threads",
}

local function tagsOf(source)
  local tags = ""
  for word, tag in pairs(TAG_OF_WORD) do
    if source:find(word, 1, true) then tags = tags .. " #" .. tag end
  end
  return tags
end

for _, page in ipairs(pages) do
  local text = read(page)

  describe(page, function()
    for at, source in text:gmatch("()```lua\n(.-)```") do
      local _, linesBefore = text:sub(1, at):gsub("\n", "")
      it("has a working example at line " .. linesBefore + 1 .. tagsOf(source), function()
        local folder <close> = process.tempFolder()
        local script = folder.path .. "/example_spec.lua"
        folder:write("example_spec.lua", source)
        local isSpec = source:find("\ndescribe(", 1, true)
        local out, err = process.succeeded(isSpec
          and process.runFile("spec/support/run.lua", { script })
          or process.runFile(script))
        if isSpec then assert.matches("^[1-9] passed, 0 failed", out) end
        assert.equal("", err)
        for shown in source:gmatch("%-%-> ([^\n]+)") do expect.contains(out, shown) end
      end)
    end

    it("has no broken link", function()
      for file, anchor in text:gsub("```.-```", ""):gmatch("%]%(([^#:)]*)#?([^:)]*)%)") do
        local path = file == "" and page or (page:match(".*/") or "") .. file
        assert(lfs.attributes(path), "no file " .. path)
        assert(anchor == "" or hasHeading(path, anchor), "no heading " .. anchor .. " in " .. path)
      end
    end)
  end)
end
