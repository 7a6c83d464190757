"""Made-up workbooks for table_scores.py, and questions about them that no template wrote.

A language model that knew pawl's rules for reading questions worded them, and no answer was changed to suit them.
pandas gives the answers.
"""

import itertools
from collections.abc import Iterator
from datetime import date, timedelta
from random import Random

import pandas
from pandas import DataFrame

Workbook = dict[str, DataFrame]
ROWS = 1000

WORDS = """
Ada Amir Anna Ben Carla Chen Dara Diego Elena Emil Farah Felix Grace Hana Hugo Ines Ivan Jamal Julia Kenji Lars Leila
Luis Maya Milan Nadia Noah Olga Omar Paula Priya Ravi Rosa Sam Sofia Tariq Tess Uma Victor Yara

Abbott Baker Becker Costa Dahl Diaz Evans Fischer Garcia Gupta Haddad Hansen Ito Jensen Kaya Khan Kim Kowalski Larsen
Lopez Meyer Moreau Nagy Novak Okafor Olsen Patel Petrov Quinn Rossi Sato Silva Singh Tanaka

Austin Bergen Cairo Denver Dublin Geneva Kyoto Lagos Leeds Lima Lyon Oslo Perth Porto Quito Turin

Bench Cabinet Chair Desk Kettle Lamp Mirror Monitor Printer Rug Shelf Sofa Stool Toaster

Design Engineering Finance Legal Marketing Operations Research Sales Support
"""
FIRST_NAMES, LAST_NAMES, CITIES, GOODS, TEAMS = map(str.split, WORDS.split("\n\n"))


def people(random: Random, count: int = ROWS) -> list[str]:
    return random.sample([" ".join(name) for name in itertools.product(FIRST_NAMES, LAST_NAMES)], count)


def any_day(random: Random) -> date:
    return date(2018, 1, 1) + timedelta(random.randrange(2500))


def company(random: Random) -> Workbook:
    """The workbook that is trained on."""
    choice, between = random.choice, random.randint
    orders = [
        [10001 + i, name, choice(CITIES), choice(GOODS), between(1, 40), between(500, 99999) / 100, any_day(random)]
        for i, name in enumerate(people(random))
    ]
    staff = [
        [name, choice(TEAMS), choice(CITIES), between(30000, 160000), between(20, 66), any_day(random)]
        for name in people(random)
    ]
    skus = [f"{choice('ABKMX')}{choice('CDRT')}-{number}" for number in random.sample(range(100, 9999), ROWS)]
    stock = [
        [sku, choice(GOODS), f"{choice(LAST_NAMES)} Ltd", choice(CITIES), between(0, 900), between(199, 49999) / 100]
        for sku in skus
    ]
    return {
        "orders": DataFrame(orders, columns=["Order ID", "Customer", "City", "Product", "Quantity", "Amount", "Date"]),
        "staff": DataFrame(staff, columns=["Employee", "Department", "Office", "Salary", "Age", "Start date"]),
        "stock": DataFrame(stock, columns=["SKU", "Category", "Supplier", "Warehouse", "Stock", "Price"]),
    }


def unseen(random: Random, rows: int) -> Workbook:
    """Other subjects, with other columns in another order."""
    choice, between = random.choice, random.randint
    airlines, subjects = (
        ["Aurora Air", "Bluejet", "Condor", "Polaris", "Zephyr"],
        ["Biology", "History", "Law", "Music"],
    )
    flights = [
        [
            any_day(random),
            choice(airlines),
            f"{choice('FGLQ')}{code}",
            choice(CITIES),
            between(0, 240),
            between(40, 320),
        ]
        for code in random.sample(range(100, 9999), rows)
    ]
    students = [
        [choice(subjects), name, between(2015, 2024), between(100, 400) / 100, between(0, 180), choice(CITIES)]
        for name in people(random, rows)
    ]
    return {
        "flights": DataFrame(flights, columns=["Departure", "Airline", "Flight", "Destination", "Delay", "Passengers"]),
        "students": DataFrame(students, columns=["Major", "Student", "Year enrolled", "GPA", "Credits", "Home town"]),
    }


def million_orders(random: Random) -> Iterator[list[object]]:
    yield ["Order ID", "Customer", "City", "Amount"]
    for i in range(10**6):
        name = f"{random.choice(FIRST_NAMES)} {random.choice(LAST_NAMES)}"
        yield [1000001 + i, name, random.choice(CITIES), random.randint(500, 99999) / 100]


def free_questions(sheets: Workbook) -> dict[str, dict[str, object]]:
    """For each sheet, questions and their answers: a value, or a column of them."""
    orders, staff, stock, flights, students = (
        sheets[name] for name in ["orders", "staff", "stock", "flights", "students"]
    )
    order, worker, item, flight, student = (sheet.iloc[777] for sheet in (orders, staff, stock, flights, students))
    ordered, started = pandas.to_datetime(orders.Date), pandas.to_datetime(staff["Start date"])
    design, desks = staff[staff.Department == "Design"], orders[orders.Product == "Desk"]
    leeds, condor = stock[stock.Warehouse == "Leeds"], flights[flights.Airline == "Condor"]
    return {
        "orders": {
            f"Whose order is {order['Order ID']}?": order.Customer,
            f"On what date did {order.Customer} order?": order.Date,
            f"What was bought in order {order['Order ID']}?": order.Product,
            "How many mirror orders went to Cairo?": sum((orders.Product == "Mirror") & (orders.City == "Cairo")),
            "Give me the total quantity ordered during 2019.": orders.Quantity[ordered.dt.year == 2019].sum(),
            "How much did customers in Turin spend?": orders.Amount[orders.City == "Turin"].sum(),
            "How many orders came to less than 50?": sum(orders.Amount < 50),
            "Who made the latest desk order?": desks.Customer[desks.Date == desks.Date.max()],
            "Which city accounts for the lowest total quantity?": orders.groupby("City").Quantity.sum().idxmin(),
            "On average, what amount does a printer order have?": orders.Amount[orders.Product == "Printer"].mean(),
        },
        "staff": {
            f"Which office does {worker.Employee} work out of?": worker.Office,
            f"How much is {worker.Employee} paid?": worker.Salary,
            "How big is the Marketing department?": sum(staff.Department == "Marketing"),
            "Who's the top earner in Design?": design.Employee[design.Salary == design.Salary.max()],
            "What's the average age in the Denver office?": staff.Age[staff.Office == "Denver"].mean(),
            "How many people have we hired since 2023?": sum(started.dt.year >= 2023),
            "How many engineers make at least 120k?": sum(
                (staff.Department == "Engineering") & (staff.Salary >= 120000)
            ),
            "Which department is the largest?": staff.Department.value_counts().nlargest(1, keep="all").index,
            "Who is our newest hire?": staff.Employee[started == started.max()],
            "What is the total payroll for Finance?": staff.Salary[staff.Department == "Finance"].sum(),
        },
        "stock": {
            f"Who is the supplier of {item.SKU}?": item.Supplier,
            f"How many of {item.SKU} are left?": item.Stock,
            "Which SKUs have fewer than 3 in stock?": stock.SKU[stock.Stock < 3],
            "What's the least expensive SKU in Leeds?": leeds.SKU[leeds.Price == leeds.Price.min()],
            "Total stock of toasters": stock.Stock[stock.Category == "Toaster"].sum(),
            "How many distinct suppliers do we use?": stock.Supplier.nunique(),
            "How many shelves cost over $250?": sum((stock.Category == "Shelf") & (stock.Price > 250)),
            "By how much does the highest price exceed the lowest?": stock.Price.max() - stock.Price.min(),
        },
        "flights": {
            f"Where is flight {flight.Flight} going?": flight.Destination,
            f"How late was {flight.Flight}?": flight.Delay,
            "How many flights carried 300 passengers or more?": sum(flights.Passengers >= 300),
            "What is Condor's longest delay?": condor.Delay[condor.Delay == condor.Delay.max()],
            "How many passengers flew to Geneva in all?": flights.Passengers[flights.Destination == "Geneva"].sum(),
            "Which airline has the most flights?": flights.Airline.value_counts().nlargest(1, keep="all").index,
        },
        "students": {
            f"Where is {student.Student} from?": student["Home town"],
            f"Look up the GPA for {student.Student}": student.GPA,
            "How many history majors enrolled after 2020?": sum(
                (students.Major == "History") & (students["Year enrolled"] > 2020)
            ),
            "What GPA do biology students average?": students.GPA[students.Major == "Biology"].mean(),
            "How many students come from outside Oslo?": sum(students["Home town"] != "Oslo"),
            "Which major has the best average GPA?": students.groupby("Major").GPA.mean().idxmax(),
        },
    }
