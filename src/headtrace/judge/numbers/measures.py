"""The English and German words for units, currencies and scales, and what each is worth."""

from typing import NamedTuple


class Unit(NamedTuple):
    """A reading in this unit is worth `reading * factor + offset` in the base unit of its kind."""

    kind: str
    factor: float = 1.0
    offset: float = 0.0


# A closed list, since a unit library also reads "in", "a", "are" and "point" as units. Each entry is a factor
# and its spellings. A spelling with a capital must match exactly; "*" allows a plural; "_" is a space.
_METRES = "{0}meter* {0}metre*".format
_GRAMS = "{0}gram* {0}gramme* {0}gramm".format
_LITRES = "{0}liter* {0}litre*".format
_SPELLINGS = {
    "length": f"1e-9 nm {_METRES('nano')}; 1e-6 µm μm micron* {_METRES('micro')};"
    f"1e-3 mm {_METRES('milli')};"
    f".01 cm {_METRES('centi')} zentimeter*; 1 m {_METRES('')}; 1e3 km* {_METRES('kilo')};"
    ".0254 inch inches zoll ″; .3048 ft foot feet; .9144 yd* yard*; 1609.344 mi mile* meile*",
    "area": "1 m² m2 sqm qm square_meter* square_metre* quadratmeter*; 1e4 ha hectare* hektar;"
    "4046.856 acre*;"
    "1e6 km² km2 sq_km square_kilometer* square_kilometre* quadratkilometer*;"
    ".092903 ft² sq_ft sq._ft sqft square_feet square_foot; 2589988 sq_mi square_mile*",
    "volume": f"1e-6 µl μl {_LITRES('micro')}; 1e-3 ml cc {_LITRES('milli')};"
    f".01 cl; .1 dl; 1 l {_LITRES('')};"
    "1e3 m³ m3 cubic_meter* cubic_metre* kubikmeter*; .005 tsp* teaspoon*; .015 tbsp* tablespoon*;"
    ".24 cup*; .0295735 fl_oz fluid_ounce*; .473176 pint*; .946353 qt quart*; 3.785412 gal gallon*",
    "mass": f"1e-9 ng {_GRAMS('nano')}; 1e-6 µg μg ug mcg {_GRAMS('micro')} mikrogramm; 1 g {_GRAMS('')};"
    f"1e-3 mg {_GRAMS('milli')}; 1e3 kg* kilo* {_GRAMS('kilo')}; 1e6 t tonne* ton* metric_ton*;"
    "28.349523 oz ounce*; 453.59237 lb* pound*",
    "duration": "1e-9 ns nanosecond*; 1e-6 µs μs microsecond*; 1e-3 ms millisecond* millisekunde*;"
    "1 s sec* second* sek sekunde*; 60 min* minute*; 3600 h hr* hour* std stunde*; 86400 d day* tag tage*;"
    "604800 wk* week* woche*; 1209600 fortnight*; 2629800 month* monat monate*;"
    "31557600 yr* year* jahr jahre*; 315576000 decade* jahrzehnt jahrzehnte*; 3155760000 century centuries",
    "speed": "1 km/h kmh kph kilometers_per_hour kilometres_per_hour; 1.609344 mph miles_per_hour"
    " miles_an_hour; 3.6 m/s meters_per_second metres_per_second; 1.852 knot* knoten",
    "data": ".125 bit*; 1 byte*; 1e3 kb kilobyte*; 1e6 mb megabyte*; 1e9 gb gigabyte*; 1e12 tb terabyte*;"
    "1024 kib; 1048576 mib; 1073741824 gib; 1099511627776 tib; 125e3 mbit megabit*; 125e6 gbit gigabit*;"
    "125 Kb kbit kilobit*; 125e3 Mb; 125e6 Gb; 125e9 Tb tbit terabit*",
    "bandwidth": "1e3 kbps kbit/s Kb/s; 1e6 mbps mbit/s Mb/s; 1e9 gbps gbit/s Gb/s; 1e12 tbps tbit/s Tb/s;"
    "8e3 kB/s KB/s kBps KBps; 8e6 MB/s MBps; 8e9 GB/s GBps; 8e12 TB/s TBps",
    "power": "1e-3 mW milliwatt*; 1 W watt*; 1e3 kw kilowatt*; 1e6 MW megawatt*; 1e9 gw gigawatt*; 745.7 hp",
    "energy": "1 J joule*; 1e3 kj kilojoule*; 4184 kcal calorie* kilocalorie* kalorie*; 3600 wh watt_hour*;"
    "3.6e6 kwh kilowatt_hour* kilowattstunde*; 3.6e9 mwh megawatt_hour*; 3.6e12 gwh gigawatt_hour*",
    "voltage": "1e-3 mV millivolt*; 1 V volt*; 1e3 kv kilovolt*",
    "current": "1e-3 mA milliamp*; 1 A amp* ampere*",
    "frequency": "1 hz hertz; 1e3 khz kilohertz; 1e6 mhz megahertz; 1e9 ghz gigahertz",
    "pressure": "1 Pa pascal*; 100 hpa mbar; 1e3 kpa; 1e6 MPa; 1e5 bar; 6894.757 psi; 133.322 mmhg mm_hg",
    "percent": ".01 % percent per_cent pct prozent percentage_point* prozentpunkte*;"
    ".001 ‰; 1e-4 basis_point*",
    "degrees": "1 ° º degree* grad",
    "money:USD": "1 $ us$ usd dollar* us_dollar*; .01 ¢ cent*",
    "money:EUR": "1 € eur euro*",
    "money:GBP": "1 £ gbp pounds_sterling; .01 pence",
    "money:JPY": "1 ¥ jpy yen",
    "money:CHF": "1 chf franc* franken",
    "money:INR": "1 ₹ inr rupee*",
}
UNITS = {
    spelling.rstrip("*").replace("_", " ") + ending: Unit(kind, float(factor))
    for kind, entries in _SPELLINGS.items()
    for factor, *spellings in map(str.split, entries.split(";"))
    for spelling in spellings
    for ending in (("", "s", "n") if spelling.endswith("*") else ("",))
} | {
    sign + name: unit
    for unit, names in {
        Unit("temperature"): ("C", "celsius", "centigrade", "℃"),
        Unit("temperature", 5 / 9, -160 / 9): ("F", "fahrenheit", "℉"),
    }.items()
    for name in names
    for sign in ("", "°", "° ", "º", "degree ", "degrees ", "grad ")
}
SCALES = {
    word: scale
    for scale, words in {
        12.0: "dozen dutzend",
        1e2: "hundred",
        1e3: "thousand tausend tsd k",
        1e6: "million millionen mio mn mln",
        1e9: "billion milliarde milliarden mrd bn",
        1e12: "trillion billionen tn",
    }.items()
    for word in words.split()
}


def unit_named(spelling: str) -> Unit | None:
    """Return the unit with this spelling, or None if there is none."""
    spelling = " ".join(spelling.replace("-", " ").split())
    return UNITS.get(spelling) or UNITS.get(spelling.lower() if len(spelling) > 1 or spelling == "L" else "")
