-- The atomic twin of core/operations.py and of the writes in core/algorithms/, which explain the states.
-- ARGV[1] packs the operation and a test's clock, then one record for each key.
-- The reply packs the time, then for each key its reading and whether it was written.
local DECIDE, SETTLE, RESET, RESTORE = 0, 2, 3, 4
local call, pack, unpack, fmod, max = redis.call, struct.pack, struct.unpack, math.fmod, math.max
local FOUR, FIVE, PAIR = '<i8i8i8i8', '<i8i8i8i8i8', '<i8i8'

local operation, now, offset = unpack('<Bi8', ARGV[1])
if now == 0 then
  local time = call('TIME')
  now = time[1] * 1000000 + time[2]
end

-- a * b / m as a quotient and a remainder, exact even when the product is too large for a double.
local function muldiv(a, b, m)
  if a * b < 2 ^ 53 then
    local rest = fmod(a * b, m)
    return (a * b - rest) / m, rest
  end
  local bit = fmod(b, 2)
  local whole, rest = muldiv(a, (b - bit) / 2, m)
  local carry, left = muldiv(rest * 2 + a * bit, 1, m)
  return whole * 2 + carry, left
end

local function ttl(expiry)
  return string.format('%d', math.min(expiry - now, 3e15) / 1000 + 1000)
end

local function load(key, format)
  local state = call('GET', key)
  if state then return unpack(format, state) end
end

-- Each algorithm returns its reading, and a function that adds a cost and writes.

local function fixed_window(key, amount, span, window_end)
  local at, used, finish, born = load(key, FOUR)
  if not at or now >= finish then at, used, finish, born = now, 0, window_end, now end
  at = max(at, now)
  return at, used, finish, born, function(cost, charged_at)
    if charged_at >= born then used = max(0, used + cost) end
    call('SET', key, pack(FOUR, at, used, finish, born), 'PX', ttl(finish))
  end
end

-- A list: (time, used), then (time, cost) for each hit.
local function sliding_log(key, amount, span, window_end, cost, room)
  local page, base = call('LRANGE', key, 0, 2), 0
  local function item(index)
    if index - base == #page and #page > 2 then page, base = call('LRANGE', key, index, index * 2), index end
    if page[index - base + 1] then return unpack(PAIR, page[index - base + 1]) end
  end
  local exists, at, used, expired = page[1], now, 0, 0
  if exists then at, used = item(0) end
  at = max(at, now)
  local time, size = item(1)
  while time and time + span <= at do
    used, expired = used - size, expired + 1
    time, size = item(expired + 1)
  end
  local oldest, frees, excess, index = time or at, at, used + cost - room, expired + 1
  while excess > 0 and time and cost <= room do
    frees, excess, index = time, excess - size, index + 1
    time, size = item(index)
  end
  return at, used, oldest, frees, function(cost, charged_at)
    if not exists then call('RPUSH', key, '') end
    if expired > 0 then call('LTRIM', key, expired, -1) end
    if cost > 0 then
      used = used + cost
      call('RPUSH', key, pack(PAIR, at, cost))
    elseif cost < 0 then
      for back = -1, 1 - call('LLEN', key), -1 do
        local time, size = unpack(PAIR, call('LINDEX', key, back))
        if time < charged_at then break end
        if time == charged_at and size + cost >= 0 then
          used = used + cost
          call('LSET', key, back, size + cost > 0 and pack(PAIR, time, size + cost) or 'refunded')
          if size + cost == 0 then call('LREM', key, -1, 'refunded') end
          break
        end
      end
    end
    call('LSET', key, 0, pack(PAIR, at, used))
    call('PEXPIRE', key, ttl(at + span))
  end
end

local function sliding_counter(key, amount, span)
  local at, current, previous, born = load(key, FOUR)
  if not at then at, current, previous, born = now, 0, 0, now end
  local was = at - fmod(at, span)
  at = max(at, now)
  local start = at - fmod(at, span)
  if start > was then current, previous = 0, start - was == span and current or 0 end
  return at, current + previous - muldiv(previous, at - start, span), current, previous, function(cost, charged_at)
    local window = charged_at >= born and charged_at - fmod(charged_at, span)
    if window == start then current = max(0, current + cost) end
    if window == start - span then previous = max(0, previous + cost) end
    call('SET', key, pack(FOUR, at, current, previous, born), 'PX', ttl(start + 2 * span))
  end
end

local function bucket(key, amount, span)
  local at, used, progress, born, changed = load(key, FIVE)
  if not at then at, used, progress, born, changed = now, 0, 0, now, now end
  local function shift(tokens, parts)
    used, progress = used + tokens, progress + parts
    if progress >= span then used, progress = used - 1, progress - span end
    if progress < 0 then used, progress = used + 1, progress + span end
    if used <= 0 then used, progress = 0, 0 end
  end
  local refilled, part = muldiv(max(0, now - at), amount, span)
  shift(-refilled, part)
  at = max(at, now)
  return at, used, progress, born, function(cost, charged_at)
    local elapsed = cost < 0 and changed ~= charged_at and max(0, at - charged_at) or 0
    local refilled, part = muldiv(elapsed, amount, span)
    if cost >= 0 or (charged_at >= born and refilled < -cost) then
      shift(cost + refilled, -part)
      changed = at
    end
    call('SET', key, pack(FIVE, at, used, progress, born, changed), 'PX', ttl(at + used * span / amount))
  end
end

-- A sorted set of tickets, scored by expiry.
local function concurrency(key, amount, span, window_end, cost, room, mark)
  return now, call('ZCOUNT', key, now + 1, '+inf'), 0, 0, function(cost)
    local ticket = string.format('%d', mark)
    call('ZREMRANGEBYSCORE', key, '-inf', now)
    if cost < 0 then return call('ZREM', key, ticket) end
    call('ZADD', key, cost > 0 and 'CH' or 'XX', now + span, ticket)
    call('PEXPIRE', key, ttl(now + span))
  end
end

local function penalty(key, amount, span)
  local at, used, finish = load(key, FOUR)
  if not at or now >= finish then at, used, finish = now, 0, now + span end
  return at, used, finish, 0, function()
    call('SET', key, pack(FOUR, at, 1, finish, 0), 'PX', ttl(finish))
  end
end

local algorithms = { fixed_window, sliding_log, sliding_counter, bucket, bucket, concurrency, penalty }
local reply, charges, over, refused = pack('<i8', now), {}, {}, false

for i = 1, #KEYS do
  local kind, shadow, group, amount, span, window_start, window_end, cost, room, mark, next =
    unpack('<BBi8i8i8i8i8i8i8i8', ARGV[1], offset)
  offset = next
  if window_end == 0 then
    window_end = now - fmod(now, span) + span
  elseif now < window_start or now >= window_end then
    return reply -- The caller's calendar window is not this clock's. Nothing is written; it asks again.
  end
  local at, used, x, y, add = algorithms[kind](KEYS[i], amount, span, window_end, cost, room, mark)
  if used + cost > room then over[group], refused = true, refused or shadow == 0 end
  charges[i] = { at = at, used = used, x = x, y = y, add = add, kind = kind, group = group, cost = cost, mark = mark }
end

for i, c in ipairs(charges) do
  local taken, cost, charged_at = false, c.cost, c.at
  if operation == DECIDE and algorithms[c.kind] == penalty then
    taken = over[c.group] and c.used == 0
  elseif operation == DECIDE then
    taken = not refused and not over[c.group]
  elseif operation == SETTLE then
    taken, charged_at = true, c.mark
  elseif operation == RESTORE then
    taken, cost = cost > c.used, cost - c.used
  elseif operation == RESET then
    call('DEL', KEYS[i])
  end
  if taken then c.add(cost, charged_at) end
  reply = reply .. pack('<i8i8i8i8B', c.at, c.used, c.x, c.y, taken and 1 or 0)
end
return reply
